"""seen metrics."""
import math
import time

import pytest

from support import keys
from support.command import hashes, info, overfill
from support.exposition import parse


def metrics(seen, address, *options, status=0):
    return parse(seen("metrics", address, *options, status=status).out)


def test_a_filters_figures_are_those_of_info(seen, address, name, place):
    seen("add", address, "--create", "--capacity", "20k", "--error-rate", "0.01",
         "--max-size", "27KiB", input=hashes(15000))
    began = time.time()
    seen("offer", address, input=["a", "b", "c"])
    label, told, measured = name if place else address, metrics(seen, address), info(seen, address)
    for field in ("items", "capacity", "bytes"):
        assert told[f"seen_filter_{field}", label] == measured[field]
    assert told["seen_filter_room_items", label] == 20000 - measured["items"]
    assert told["seen_filter_error_rate", label] == pytest.approx(measured["current_error_rate"],
                                                                  rel=0.1)
    assert [told["seen_queue_entries", label, state]
            for state in ("waiting", "delayed", "running", "unrecorded")] == [3, 0, 0, 0]
    assert told["seen_queue_oldest_wait_seconds", label] <= time.time() - began + 1
    assert told["seen_store_up", ] == told["seen_filter_up", label] == 1


def test_a_queues_totals_and_policy(seen):
    def figures(*names):
        told = metrics(seen, "f")
        return [told[f"seen_queue_{name}", "f"] for name in names]

    seen("offer", "f", input=["true", "false", "false", "false"])
    seen("run", "f", "--queue", "--drain", "--attempts", "2", "--backoff", "1ms", "--", "env", "{}",
         status=None)
    assert figures("offered_total", "done_total", "failed_total", "given_up_total", "dropped_total",
                   "refused_total", "max_waiting", "hottest") == [4, 1, 2, 1, 0, 0, 1e6, 0]
    seen("queue", "set", "f", "--order", "hottest", "--max-waiting", "2")
    seen("offer", "f", input=list("abcde"))
    assert figures("dropped_total", "max_waiting", "hottest") == [3, 2, 1]
    seen("queue", "set", "f", "--max-waiting", "none")
    bound, size, idle = figures("max_waiting", "bytes", "idle_seconds")
    assert bound == math.inf and size > 0 and 0 < idle < 600


def test_a_filter_whose_queue_is_lost_is_down(seen, tmp_path):
    seen("offer", "f", input=["a"])
    for path in tmp_path.glob("f.queue-*"):
        path.unlink()
    told = metrics(seen, "f", status=4)
    assert told["seen_filter_up", "f"] == told["seen_filter_items", "f"] == 0


def test_the_estimate_of_the_error_rate_holds_past_the_capacity(seen):
    overfill(seen, "f", 10_000, 2)
    told = metrics(seen, "f")
    assert told["seen_filter_error_rate", "f"] == pytest.approx(
        info(seen, "f")["current_error_rate"], rel=0.1)


def test_the_room_of_a_growing_filter_is_what_it_goes_on_to_take(seen):
    seen("create", "free")
    assert metrics(seen, "free")["seen_filter_room_items", "free"] == math.inf
    seen("create", "f", "--capacity", "1000", "--grow", "--max-size", "200k")
    room = metrics(seen, "f")["seen_filter_room_items", "f"]
    seen("add", "f", input=hashes(100_000), status=4)
    assert info(seen, "f")["items"] == pytest.approx(room, rel=0.02)
    assert metrics(seen, "f")["seen_filter_room_items", "f"] == 0


def test_all_on_a_server_are_read_by_their_headers(seen, fleet):
    server = fleet.server()
    for name, options in (("plain", ()), ("mirrored", ("--mirrored",)), ("lost", ())):
        seen("add", server.url(name), "--create", "--capacity", "20M", *options, input=hashes(500))
    server.call("DEL", max(keys.every(server, "lost"), key=server.client.strlen))
    server.call("CONFIG", "RESETSTAT")
    told = metrics(seen, server.url(), status=4)
    assert server.info()["total_net_output_bytes"] < 200_000 and "BITCOUNT" not in server.calls()
    assert told["seen_filter_items", "plain"] == told["seen_filter_items", "mirrored"] == 500
    assert told["seen_filter_worker_bytes", "mirrored"] > 0
    assert told["seen_filter_worker_bytes", "plain"] == told["seen_filter_log_bytes", "plain"] == 0
    assert told["seen_filter_up", "lost"] == 0 and ("seen_filter_items", "lost") not in told


def test_a_store_that_is_down_is_a_figure_and_a_failure(seen, fleet):
    server = fleet.server()
    server.kill()
    assert metrics(seen, server.url("f"), "--timeout", "100ms", status=4) == {("seen_store_up",): 0}
    assert metrics(seen, "missing", status=4) == {("seen_store_up",): 0}
