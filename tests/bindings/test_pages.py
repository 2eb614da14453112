"""The manual's Python and Java, and its tutorial."""
import re
from collections import Counter

import pytest

import seen
from support import pages
from support.bindings import JAR, java
from support.command import hashes, info, queued
from support.process import run
from support.proxy import Fault, Proxy
from support.shell import Shell, localise

A, B = hashes(2)
READMES = ["README.md", "README.zh-CN.md"]
JAVA = """import static java.nio.charset.StandardCharsets.UTF_8;
import java.time.Duration;
import java.util.List;
import seen.*;
class Example {
    static boolean fetch(String item) { System.out.println(item); return true; }
    public static void main(String[] args) { String infohash = "x"; %s }
}"""


@pytest.fixture
def shell(tmp_path, fleet):
    return Shell(tmp_path, fleet.server())


@pytest.fixture
def local(shell):
    return lambda page, opening: localise(pages.block(page, opening), shell.server.endpoint, 0)


def run_python_examples(local, address):
    """Returns what they fetch."""
    fetched = []

    def fetch(item, *_):
        fetched.append(item)

    async def fetch_later(item):
        fetch(item)

    names = {"fetch": fetch, "infohash": "x", "seen": seen}
    for page, opening in [("docs/python.md", "import seen"), *((page, "with seen")
                                                               for page in READMES)]:
        exec(local(page, opening), names)
    with seen.open(address) as crawl:
        exec(local("docs/python.md", "with crawl"), {**names, "crawl": crawl})
        exec(local("docs/python.md", "while True"), {**names, "crawl": crawl, "batch": ["y", "z"]})
    exec(local("docs/python.md", "import asyncio"), {"fetch": fetch_later})
    return fetched


def run_java_examples(local, folder):
    code = local("docs/java.md", "import seen").removeprefix("import seen.*;")
    (folder / "Example.java").write_text(JAVA % "".join([
        code, *(local(page, "try (Filter") for page in READMES),
        local("docs/java.md", "RedisBloomFilter"), 'if (filter.contains("x")) fetch("y");']))
    return run([*java(), "-cp", JAR, folder / "Example.java"]).lines


FETCHED_BY_PYTHON = ["a", "b", "c", "x", "d", b"e", "y", "z", "f", "g"]
FETCHED_BY_JAVA = ["a", "b", "c", "d", "x", "y"]


def test_the_pages_in_python(local, shell):
    shell(pages.block("docs/python.md", "seen create"))
    assert run_python_examples(local, shell.server.url("crawl")) == FETCHED_BY_PYTHON


def test_the_queue_is_steered_as_the_pages_show(local, shell, tmp_path, capsys):
    shell(pages.block("docs/python.md", "seen create"))
    with seen.open(shell.server.url("crawl")) as crawl:
        for opening in ("crawl.set_queue_policy", "for entry"):
            exec(local("docs/python.md", opening), {"crawl": crawl})
    shown = pages.block("docs/python.md", "b'gone'")
    assert capsys.readouterr().out == shown

    code = local("docs/java.md", "crawl.setQueuePolicy")
    (tmp_path / "Example.java").write_text(JAVA % (
        f'try (Filter crawl = Filter.open("{shell.server.url("crawl")}")) {{ {code} }}'))
    assert run([*java(), "-cp", JAR, tmp_path / "Example.java"]).out == pages.block(
        "docs/java.md", "gone")


def test_the_pages_in_java(local, shell, tmp_path):
    shell(pages.block("docs/java.md", "seen create"))
    assert run_java_examples(local, tmp_path) == FETCHED_BY_JAVA


class CuttingProxy(Proxy):
    """Loses the reply to each write the first time that it is sent."""

    def __init__(self, server):
        super().__init__(server)
        self.cuts = set()

    def _fault_for(self, request):
        super()._fault_for(request)
        name = self.commands[-1]
        writes = name in ("SET", "APPEND") or name == "BITFIELD" and b"\nSET\r" in request
        # A script's retry differs from its first try, so every other one is cut.
        if (writes and request not in self.cuts
                or name == "EVALSHA" and self.commands.count(name) % 2):
            self.cuts.add(request)
            return Fault("before")


@pytest.mark.parametrize("options", [["--capacity", "1000"], ["--mirrored"]],
                         ids=["plain", "mirrored"])
@pytest.mark.parametrize("language", ["python", "java"])
def test_the_examples_lose_nothing_when_replies_are_cut(fleet, command, tmp_path, language,
                                                        options):
    proxy = fleet.proxy(fleet.server(), CuttingProxy)
    command("create", proxy.server.url("crawl"), *options)

    def local(page, opening):
        return localise(pages.block(page, opening), proxy.endpoint, 0)

    if language == "python":
        assert Counter(run_python_examples(local, proxy.url("crawl"))) == Counter(FETCHED_BY_PYTHON)
    else:
        assert run_java_examples(local, tmp_path) == FETCHED_BY_JAVA
    assert len(proxy.cuts) >= 5


def test_the_tutorial_moves_the_filter_and_its_queue(shell, cluster, name, command):
    """test_crawler.py runs the crawler; here a stand-in does one torrent and leaves one."""
    code = "".join(pages.block("docs/tutorial.md", opening) for opening in [
        "export PATH", "seen top", "seen copy crawl", "seen copy 'redis"])
    code = code.replace("export PATH", "# export PATH")
    code = code.replace("seen top", "seen top --interval 1ms --count 1")
    code = re.sub(r"(?m)^crawler.py (\S+) .*",
                  rf"echo {A} | seen dedup \1 --mirrored | fetch-metadata; "
                  rf"echo {B} | seen offer \1", code)
    last = cluster.url(name)
    run(shell.argv(code.replace("'redis://node#crawl'", '"$LAST"')), cwd=shell.folder,
        env={"LAST": last})
    assert shell.read("fetched.txt") == [A]
    assert info(command, last)["mirrored"] and queued(command, last) == (1, 0, 0, 0)
