"""doctor's word on room, eviction and mounts; and create's warning."""
import json
import time

import pytest

from support.command import QUICK, hashes, info, overfill
from support.process import run
from support.proxy import ALWAYS


def findings(seen, address, topic, *options, status=0, **popen):
    report = json.loads(seen("doctor", "--json", address, *options, status=status, **popen).out)
    return [(each["severity"], each["message"]) for each in report["findings"]
            if each["topic"] == topic]


@pytest.mark.parametrize("store, options", [("file", ()), ("redis", ()), ("redis", ["--mirrored"])])
def test_a_filter_at_its_max_size_is_broken_and_was_a_risk(seen, address, options):
    seen("create", address, "--capacity", "1000", "--grow", "--max-size", "60k", *options)
    [(severity, message)] = findings(seen, address, "growth")
    assert severity == "fine"
    seen("add", address, input=hashes(int(message.split()[-1]) * 9 // 10))
    assert findings(seen, address, "growth")[0][0] == "risk"
    seen("add", address, input=hashes(30000), status=4)
    [(severity, message)] = findings(seen, address, "growth", status=4)
    assert severity == "broken" and "max size" in message


def test_a_window_with_no_room_for_the_present_generation_is_broken(seen):
    seen("create", "w", "--capacity", "2000", "--window", "10s", "--max-size", "40k")
    time.sleep(4 - time.time() % 4)  # a generation begins
    seen("add", "w", input=hashes(20000), status=4)
    time.sleep(4 - time.time() % 4)
    seen("add", "w", input=hashes(100, 20000), status=4)
    assert findings(seen, "w", "growth", status=4)[0][0] == "broken"


def test_a_server_with_no_room_for_the_next_layer(seen, fleet):
    server = fleet.server()
    address = server.url("f")
    seen("create", address, "--capacity", "50k", "--grow")
    assert findings(seen, address, "growth") == []
    server.call("CONFIG", "SET", "maxmemory", server.info()["used_memory"] + 250_000)
    [(severity, message)] = findings(seen, address, "growth")
    assert severity == "risk" and "maxmemory" in message
    server.call("CONFIG", "SET", "maxmemory", 0)
    seen("add", address, input=hashes(49_000))
    server.call("CONFIG", "SET", "maxmemory", server.info()["used_memory"] + 250_000)
    for start in range(49_000, 56_000, 1000):
        seen("add", address, input=hashes(1000, start), status=None)
    assert findings(seen, address, "growth", status=4)[0][0] == "broken"


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_a_server_at_its_maxmemory_is_broken(seen, fleet, policy):
    server = fleet.server(f"maxmemory-policy {policy}")
    seen("create", server.url("f"), "--capacity", "1M")
    server.call("CONFIG", "SET", "maxmemory", 1 << 20)
    seen("add", server.url("f"), input=["a"], status=4)
    assert findings(seen, server.url("f"), "memory", status=4)[0][0] == "broken"


def test_a_server_with_too_few_replicas_to_write_is_broken(seen, fleet):
    server = fleet.server()
    seen("create", server.url("f"), "--capacity", "1000")
    server.call("CONFIG", "SET", "min-replicas-to-write", 1)
    seen("add", server.url("f"), *QUICK, input=["a"], status=4)
    assert findings(seen, server.url("f"), "replicas", status=4)[0][0] == "broken"


def test_an_overfull_filter_has_the_items_of_info_and_fails_if_strict(seen):
    overfill(seen, "f", 10_000, 6)
    [(severity, message)] = findings(seen, "f", "capacity")
    assert severity == "risk" and f"about {info(seen, 'f')['items']} items" in message
    assert "estimate" in message and findings(seen, "f", "capacity", "--strict", status=4)


@pytest.mark.parametrize("policy, shown, severity", [
    ("noeviction", "noeviction", "fine"), ("volatile-ttl", "volatile-ttl", "fine"),
    ("allkeys-lru", "allkeys-lru", "risk"), ("newpolicy1", "newpolicy1", "risk"),
    (None, "not stated", "risk")])
def test_only_a_known_safe_policy_is_fine(seen, fleet, policy, shown, severity):
    known = policy if policy and "-" in policy else "noeviction"
    server = fleet.server(f"maxmemory-policy {known}")
    proxy = fleet.proxy(server)
    field = f"maxmemory_policy:{policy}".encode() if policy else b"x" * 27
    proxy.corrupt(lambda reply: reply.replace(f"maxmemory_policy:{known}".encode(), field),
                  on="INFO", times=ALWAYS)
    warning = seen("create", "-q", proxy.url("f")).err
    [(found, message)] = findings(seen, proxy.url("f"), "eviction")
    assert found == severity and shown in message
    assert warning == (f"seen: warning: {message}\n" if severity == "risk" else "")


SHIM = """
#include <stdlib.h>
#include <sys/vfs.h>
int statfs64(const char *path, struct statfs64 *disk) {
    disk->f_type = strtol(getenv("MAGIC"), 0, 0);
    return 0;
}
"""


@pytest.mark.unsanitized
def test_network_and_fuse_mounts_are_a_risk(seen, tmp_path):
    run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "shim.so"],
        input=SHIM)
    seen("create", "f")
    for magic in ("0xff534d42", "0xfe534d42", "0x00c36400", "0x01021997", "0x65735546", "0xef53"):
        env = {"LD_PRELOAD": str(tmp_path / "shim.so"), "MAGIC": magic}
        is_ext4 = magic == "0xef53"
        [(severity, _)] = findings(seen, "f", "persistence", "--strict", env=env,
                                   status=0 if is_ext4 else 4)
        assert severity == ("fine" if is_ext4 else "risk")
