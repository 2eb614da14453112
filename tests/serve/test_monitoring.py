"""serve --metrics, as Prometheus and a load balancer meet it."""
import json
import re
import threading
import urllib.error
import urllib.parse
import urllib.request

import pytest
import redis
from queueing import lose_two_offers

from support import process
from support.command import QUICK, hashes
from support.exposition import parse
from support.process import wait_until
from support.proxy import ALWAYS
from support.servers import HOST, free_port

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    try:
        with DIRECT.open(url, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.fixture
def watched(serve):
    def start(where, *options):
        served = serve(where, "--metrics", "0", *options)
        served.http = re.search(r"(http://127\.0\.0\.1:\d+)/metrics", served.log)[1]
        served.scrape = lambda: parse(get(served.http + "/metrics")[1])
        served.health = lambda: get(served.http + "/healthz")[0]
        return served
    return start


def test_prometheus_finds_the_traffic_that_was_sent(watched, fleet, tmp_path):
    served = watched(fleet.server().url(), "--type", "infohash", "--error-rate", "1e-9")
    items = hashes(700)
    served.bf.madd("crawl", *items[:500])
    served.bf.madd("crawl", *items[400:600])
    served.bf.add("crawl", items[0])
    served.call("BF.MEXISTS", "crawl", *items[550:])
    served.bf.add("other", items[0])
    served.call("SEEN.OFFER", "crawl", 100, items[0], "p", items[650], "p", items[651], "p")
    served.call("SEEN.TAKE", "crawl", 5, 1000, 600_000, 1)
    (tmp_path / "config").write_text(json.dumps({"scrape_configs": [{
        "job_name": "seen", "scrape_interval": "1s",
        "static_configs": [{"targets": [served.http.removeprefix("http://")]}]}]}))
    address = f"{HOST}:{free_port()}"
    with open(tmp_path / "log", "w") as log:
        process.start(["prometheus", "--config.file=config", "--storage.tsdb.path=data",
                       f"--web.listen-address={address}"], cwd=tmp_path, stderr=log)

    def query(expression):
        try:
            status, body = get(f"http://{address}/api/v1/query?query="
                               + urllib.parse.quote(expression))
        except OSError:
            return None
        return status == 200 and [float(each["value"][1])
                                  for each in json.loads(body)["data"]["result"]]

    wait_until(lambda: query('up{job="seen"}') == [1], "a scrape", timeout=60)
    for expression, value in {
            'seen_answers_total{verb="add",answer="new"}': 601,
            'seen_filter_answers_total{filter="crawl",verb="add",answer="new"}': 600,
            'seen_answers_total{verb="add",answer="old"}': 101,
            'seen_answers_total{verb="check",answer="old"}': 50,
            'seen_answers_total{verb="check",answer="new"}': 100,
            'seen_answers_total{verb="offer",answer="new"}': 2, "seen_tasks_taken_total": 1,
            "seen_calls_total": 7, "seen_call_duration_seconds_count": 7,
            'seen_filter_calls_total{filter="other"}': 1, "seen_failed_calls_total": 0,
            'seen_filter_items{filter="crawl"}': 600,
            'seen_queue_entries{filter="crawl",state="running"}': 1}.items():
        assert query(expression) == [value], expression


@pytest.mark.threaded
def test_names_stay_text_and_totals_outlive_their_filters(watched, folder):
    served = watched(folder, "--allow-drop", "--capacity", "100")
    names = ['a"} 1\nseen_store_up{b="\\', "磁力", "%FF", b"\xff", b"\0\x1b[2J"]
    for name in names:
        served.bf.add(name, "item")
    told = served.scrape()
    assert {key[1:] for key in told if key[0] == "seen_filter_items"} == {
        *((name,) for name in names[:3]), ("%FF", "percent"), ("%00%1B%5B2J", "percent")}
    served.call("DEL", *names)
    told = served.scrape()
    assert told["seen_answers_total", "add", "new"] == len(names)
    assert not [key for key in told if key[0].startswith("seen_filter")]


@pytest.mark.threaded
@pytest.mark.parametrize("kind", ["server", "cluster", "proxy", "fallback"])
def test_health_follows_the_store(watched, fleet, seen, kind):
    store = fleet.cluster() if kind == "cluster" else fleet.server()
    if kind == "fallback":
        seen("create", store.url("old"))
        served = watched(fleet.server().url(), "--fallback", store.url("old"), *QUICK)
    else:
        served = watched(fleet.nutcracker(store).url(query="proxy=yes") if kind == "proxy"
                         else store.url(), *QUICK)
    wait_until(lambda: served.health() == 200, "health")
    for victim in store.masters()[-2:]:
        victim.freeze()
        assert served.health() == 503 and served.scrape()["seen_store_up", ] == 0
        victim.thaw()
        wait_until(lambda: served.health() == 200, "health")
    assert get(served.http + "/other")[0] == 404


def test_a_calls_duration_lies_in_its_bucket(watched, folder):
    served = watched(folder, "--capacity", "100")
    served.bf.add("f", "a")
    told = served.scrape()
    bound = min(float(key[1]) for key, calls in told.items()
                if key[0] == "seen_call_duration_seconds_bucket" and calls == 1)
    assert bound / 2 < told["seen_call_duration_seconds_sum", ] <= bound or bound == 1e-6


def test_rollbacks_retries_and_the_fallback_are_counted(watched, fleet, seen, tmp_path):
    server = fleet.server()
    seen("add", "old", input=["x", "y"])
    proxy = fleet.proxy(server)
    served = watched(proxy.url(), "--fallback", tmp_path / "old")
    served.bf.madd("f", "x", "y", "a")
    server.call("SAVE")
    served.bf.madd("f", *hashes(100))
    server.kill()
    server.start()
    proxy.disconnect()
    cut = proxy.cut("request", on="GETRANGE")
    assert served.bf.add("f", "b") == 1 and cut.fired
    told = served.scrape()
    served.call("SEEN.OFFER", "f", 1, "c", "p")
    assert set(re.findall(r"seen_\w+", (process.ROOT / "packaging/alerts.yml").read_text())) <= {
        name for name, *_ in served.scrape()}
    assert told["seen_rollbacks_total", ] == told["seen_filter_rollbacks_total", "f"] == 1
    assert told["seen_fallback_hits_total", ] == 2 and told["seen_retries_total", ] > 0
    assert told["seen_requests_total", "plain"] > 0 == told["seen_requests_total", "module"]


def test_a_rollback_of_a_queue_is_counted(watched, fleet):
    server = fleet.server()
    served = watched(server.url())
    lose_two_offers(served, server)
    served.call("SEEN.OFFER", "crawl", 0, "d", "d")
    told = served.scrape()
    for name, count in {"queue_rollbacks": 1, "offers_repeated": 2, "offers_lost": 0}.items():
        assert told[f"seen_{name}_total", ] == told[f"seen_filter_{name}_total", "crawl"] == count


@pytest.mark.threaded
@pytest.mark.parametrize("kind", ["folder", "server"])
def test_a_lost_filter_is_told_of_until_it_is_dropped(watched, fleet, seen, folder, kind):
    server = fleet.server() if kind == "server" else None
    served = watched(server.url() if server else folder, "--allow-drop", "--capacity", "100")
    served.bf.add("f", "a")
    seen("drop", "-y", server.url("f") if server else folder / "f.seen")
    assert served.scrape()["seen_filter_up", "f"] == 0
    with pytest.raises(redis.ResponseError):
        served.bf.add("f", "b")
    assert served.scrape()["seen_filter_up", "f"] == 0
    served.call("DEL", "f")
    assert ("seen_filter_up", "f") not in served.scrape()


@pytest.mark.threaded
def test_a_listing_that_drags_on_holds_up_no_reply(watched, fleet, seen):
    server = fleet.server()
    seen("create", server.url("idle"), "--capacity", "100")
    proxy = fleet.proxy(server)
    served = watched(proxy.url())
    let_go = threading.Event()
    proxy.intercept(lambda: let_go.wait(30), on="SCAN", times=ALWAYS)
    assert served.scrape()["seen_store_up", ] == 1 and served.health() == 200
    let_go.set()
    wait_until(lambda: ("seen_filter_up", "idle") in served.scrape(), "the listing", timeout=10)


def test_a_slow_listing_is_kept_but_its_dropped_filters_are_not_lost(watched, fleet, seen):
    server = fleet.server()
    server.call("EVAL", "for i = 1, 300000 do redis.call('SET', i, '') end", 0)
    served = watched(server.url(), "--allow-drop", "--capacity", "100")
    served.bf.add("f", "a")
    seen("create", server.url("idle"), "--capacity", "100")
    wait_until(lambda: ("seen_filter_up", "idle") in served.scrape(), "the listing")
    served.call("DEL", "f")
    server.call("CONFIG", "RESETSTAT")
    assert ("seen_filter_up", "f") not in served.scrape() and "SCAN" not in server.calls()


@pytest.mark.parametrize("value, status, cause", [("host:port", 2, "bad --metrics"),
                                                  (None, 4, "already in use")])
def test_an_address_that_will_not_do_is_named(seen, folder, server, value, status, cause):
    assert cause in seen("serve", folder, "--listen", f"{HOST}:0", "--metrics",
                         value or server.port, status=status).err
