"""Which connections count as one worker, so that only a job that kills its process is given up."""
from types import SimpleNamespace

import pytest
import redis
from queueing import depths, entries, offer, take, take_soon

from support.process import at_test_end, run, wait_until
from support.servers import HOST

pytestmark = pytest.mark.threaded


@pytest.fixture
def served(serve, folder, tmp_path):
    return serve(folder, "--listen", tmp_path / "socket")


@pytest.fixture
def connect(served, tmp_path):
    """Opens one more connection."""
    def opened(over, name=None):
        client = (redis.Redis(HOST, served.port, client_name=name) if over == "tcp" else
                  redis.Redis(unix_socket_path=str(tmp_path / "socket"), client_name=name))
        at_test_end(client.connection_pool.disconnect)
        return SimpleNamespace(call=client.execute_command)
    return opened


def die(served, tasks):
    """Lets the leases run out, as the death of their worker would."""
    served.call("SEEN.EXTEND", "k", 1, *(word for item, _, token, *_ in tasks
                                         for word in (item, token)))
    wait_until(lambda: "running" not in depths(served, "k"), "the leases' end")


@pytest.mark.parametrize("over, name", [("tcp", None), ("tcp", "fetcher"), ("unix", None)])
def test_only_the_culprit_is_given_up(served, connect, over, name):
    served.call("SEEN.POLICY", "k", "ATTEMPTS", 1)
    offer(served, "k", "killer", "", *"aabbcc")
    pool = [connect(over, name) for _ in range(4)]

    def work_once():
        tasks = [task for connection in pool for task in take(connection, "k", 1, attempts=0)]
        if b"killer" in [item for item, *_ in tasks]:
            die(served, tasks)
        elif tasks:
            pool[0].call("SEEN.DONE", "k", *(item for item, *_ in tasks))
        return depths(served, "k").keys() == {"given_up"}
    wait_until(work_once, "the queue to be drained")
    assert [entry["item"] for entry in entries(served, "k")] == [b"killer"]
    assert served.bf.mexists("k", *"abc") == [1, 1, 1]


@pytest.mark.parametrize("over", ["tcp", "unix"])
def test_another_process_is_another_worker(served, connect, over, tmp_path):
    first = connect(over, "first")
    offer(served, "k", "suspect", "")
    for _ in range(2):
        die(served, take_soon(first, "k"))
    assert take_soon(first, "k")[0][0] == b"suspect"
    offer(served, "k", "healthy", "")
    assert take(connect(over, "first"), "k") == []
    if over == "tcp":
        assert take(connect(over, "second"), "k")[0][0] == b"healthy"
    else:
        assert "healthy" in run(["redis-cli", "-s", tmp_path / "socket",
                                 *"SEEN.TAKE k 0 0 0 1".split()]).out
