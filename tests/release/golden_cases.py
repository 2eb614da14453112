"""What the first release's command left in golden/, and how: see the README there."""
from urllib.parse import quote

from golden_filters import FOLDER, save_keys
from serve.serving import Served
from support.library import items

SHARDED = items(300)
CAPPED = items(1500)
MAX_SIZE = 10_000
# Java hashes UTF-16, in which the last takes two code units.
JAVA = [*items(50), "Item-0", "种子", "\U0001f331"]
JAVA_QUERIES = {"java": "layout=java&bits=8192", "java-seeds": "layout=java&bits=8192&seeds=5,7,11"}
NAMES = ["a b", "a/b", "{a}:b", "100%", "a#b?c*", "种子", ".Az_0-9"]
SERVED_KEYS = [".hidden", "../a/b", "a b", "种子", "a\0b", b"\xff%41", "Az_0-9:a.b"]


def own_items(name):
    """No two filters have the same, so that one cannot pass for another."""
    return items(5, quote(name, safe=""))


def write(seen, server):
    """`server` is empty, and `seen` is the release's command."""
    def add(address, batch, *options):
        seen("add", "--create", address, *options, input=batch)

    def save(name):
        save_keys(server, name, sorted(key.decode() for key in server.call("KEYS", "*")))
        server.call("FLUSHALL")

    for address in (FOLDER / "sharded.seen", server.url("sharded")):
        add(address, SHARDED, "--capacity", "30k")
    save("sharded")

    for address in (FOLDER / "capped.seen", server.url("capped")):
        add(address, CAPPED, "--capacity", "1000", "--error-rate", "1e-5", "--grow",
            "--max-size", MAX_SIZE)
    seen("copy", server.url("capped"), FOLDER / "backup.seen")
    save("capped")
    seen("copy", FOLDER / "backup.seen", server.url("backup"))
    save("backup")

    for name, query in JAVA_QUERIES.items():
        add(server.url(name, query), JAVA)
    save("java")

    for name in NAMES:
        add(server.url(quote(name, safe="")), own_items(name), "--capacity", "10")
    save("names")

    served = Served(seen, FOLDER / "served", "--capacity", "10")
    for key in SERVED_KEYS:
        served.call("BF.MADD", key, *own_items(key))
    served.stop()
