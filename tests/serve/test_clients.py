"""Real client libraries, unchanged, on each kind of store."""
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

from support.library import items
from support.process import ROOT, run
from support.servers import HOST

pytestmark = pytest.mark.threaded

NODE = {"NODE_PATH": "/usr/share/nodejs:" + os.environ.get("NODE_PATH", "")}


def test_redis_py(serve, where, name, shared, seen):
    served = serve(where)
    bf = served.bf
    assert served.client.exists(name) == 0
    assert bf.create(name, 1e-6, 5000)
    with pytest.raises(redis.ResponseError, match="^item exists$"):
        bf.create(name, 0.01, 10)
    assert [bf.add(name, "a"), bf.add(name, "a")] == [1, 0]
    assert bf.madd(name, "a", b"\0\xff\r\n", "", "") == [0, 1, 1, 0]
    assert bf.insert(name, ["a", "b"], noCreate=True) == [0, 1]
    assert served.client.exists(name, name + "x", name) == 2

    assert seen("dedup", shared, input=["b", "c"]).lines == ["c"]
    assert bf.mexists(name, "c", "d") == [1, 0]
    info = bf.info(name)
    assert (info.capacity, info.filterNum, info.insertedNum) == (5000, 1, 5)

    for transaction in (True, False):
        pipeline = served.client.pipeline(transaction)
        for item in items(500, str(transaction)) * 2:
            pipeline.execute_command("BF.ADD", name, item)
        pipeline.ping().execute_command("BF.EXISTS", name, "a")
        assert pipeline.execute() == [1] * 500 + [0] * 500 + [True, 1]


def test_node_redis(serve, where, name, tmp_path):
    (tmp_path / "password").write_text("secret\n")
    served = serve(where, "--auth-file", "password")
    replies = json.loads(run(["node", Path(__file__).with_name("client.js"), served.port, name],
                             env=NODE).out)
    assert replies["info"].pop("size") > 5000
    assert replies == {
        "reserve": "OK", "again": "ERR item exists", "add": [True, False, True],
        "mAdd": [False, True], "insert": [False, True], "exists": True,
        "mExists": [True, False], "multi": [True, True],
        "info": {"capacity": 5000, "numberOfFilters": 1, "numberOfInsertedItems": 5,
                 "expansionRate": 2}}


def test_redis_cli(serve, where, name):
    cli = ["redis-cli", "-h", HOST, "-p", serve(where).port]
    assert run([*cli, "BF.MADD", name, "a", "a"]).lines == ["1", "0"]
    assert run([*cli, "-3", "BF.MEXISTS", name, "a", "b"]).lines == ["(true)", "(false)"]
    piped = run([*cli, "--pipe"], input=[f"BF.ADD {name} {item}" for item in items(2000)])
    assert "errors: 0, replies: 2000" in piped.out
    assert run(cli, input=[f"BF.CARD {name}"]).lines == ["2001"]


def test_one_winner_among_the_clients_of_two_servers(serve, where, name):
    servers = [serve(where, "--error-rate", "1e-9", "--capacity", "10k") for _ in range(2)]
    batch = items(150)

    def work(number):
        return [item for item in batch if servers[number % 2].bf.add(name, item)]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(sum(pool.map(work, range(8)), [])) == sorted(batch)


def test_leases(serve, where, name):
    served = serve(where)

    def claim(owner, *batch):
        return b" ".join(served.call("SEEN.CLAIM", name, owner, 60_000, *batch))

    assert claim("ann", "a", "b", "c") == b"claimed claimed claimed"
    assert claim("ann", "a") == b"extended"
    assert claim("bob", "a", "d") == b"busy claimed"
    assert served.bf.add(name, "a") == 1
    assert served.call("SEEN.RELEASE", name, "ann", 0, "b", "d") == [1, 0]
    assert served.call("SEEN.RELEASE", name, "ann", 60_000, "c") == [1]
    assert claim("bob", "a", "b", "c") == b"seen claimed busy"


def test_the_node_example_prints_each_line_once(serve, folder):
    program = ["node", ROOT / "examples/node/dedup.js", f"redis://{HOST}:{serve(folder).port}", "k"]
    assert run(program, input=["a", "é", "a"], env=NODE).lines == ["a", "é"]


def test_the_node_example_sends_a_failed_add_again(serve, proxy, name):
    served = serve(proxy.url(query="path=plain"))
    served.bf.add(name, "old")
    fault = proxy.cut("before", on="BITFIELD")
    program = ["node", ROOT / "examples/node/dedup.js", f"redis://{HOST}:{served.port}", name]
    assert run(program, input=["a", "old"], env=NODE).lines == ["a"]
    assert fault.fired
