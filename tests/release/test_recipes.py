"""The recipes of docs/operations.md, under load."""
import re
import shlex

import pytest

from support import pages
from support.command import hashes, info, read_until, send
from support.process import BUILD, ROOT, run, start
from support.servers import HOST, free_port
from support.shell import Shell

EXACT = ("--error-rate", "1e-9")


def steps(heading):
    """The commands under each numbered step."""
    section = pages.read("docs/operations.md").split(f"## {heading}\n")[1].split("\n## ")[0]
    return [re.sub(r"(?m)^ +", "", block) for block in re.findall(r"(?m)(?:^ {7}.*\n)+", section)]


class Worker:
    """A `dedup` that is fed until it is stopped."""

    def __init__(self, program, address):
        self.child = start([program, "dedup", address, "--retry-for", "10s"])

    def new_among(self, items):
        last = f"{id(self)} {items[0]} {items[-1]}"
        send(self.child, *items, last)
        return read_until(self.child.stdout, last + "\n").splitlines()[:-1]

    def stop(self):
        self.child.communicate(timeout=30)
        assert self.child.returncode == 0


@pytest.mark.parametrize("options", [("--capacity", "3M"), ("--mirrored",)])
def test_moving_to_another_redis_forgets_nothing(fleet, seen, tmp_path, options):
    shell = Shell(tmp_path, fleet.server())
    old, new = fleet.server().url("crawl"), shell.server.url("crawl")
    copy, switch, merge = steps("Moving to another Redis")

    def follow(step):
        return run(shell.argv(step), cwd=tmp_path, env={"OLD": old, "NEW": new})

    seen("create", old, *EXACT, *options)
    seen("offer", old, input=["queued before"])
    worker, added = Worker(BUILD / "seen", old), hashes(100)
    assert worker.new_among(added) == added
    copying = start(shell.argv(copy), cwd=tmp_path, env={"OLD": old, "NEW": new})
    while copying.poll() is None:
        added += worker.new_among(hashes(100, len(added)))
    assert copying.returncode == 0
    added += worker.new_among(hashes(100, len(added)))
    seen("offer", old, input=["queued after"])
    worker.stop()

    shell.write("heard.txt", *added, "heard later")
    follow(switch)
    seen("run", new, "--fallback", old, "--queue", "--drain", "--", tmp_path / "bin/fetch-metadata")
    follow(merge)
    seen("drop", "-y", old)
    fetched = shell.read("fetched.txt")
    assert fetched == ["heard later", "queued before", "queued after"]
    assert seen("dedup", new, input=added + fetched).lines == []


@pytest.mark.upgrade
@pytest.mark.unsanitized
@pytest.mark.timeout(400)
def test_upgrading_from_the_first_release_keeps_one_winner(fleet, seen, tmp_path):
    first = tmp_path / "first"
    first.mkdir()
    run(["tar", "-x", "-C", first], input=run(["git", "archive", "5809539"], cwd=ROOT).stdout)
    run(["cmake", "-S", first, "-B", first / "build"])
    run(["cmake", "--build", first / "build", "-j2", "--target", "seen", "seen_module"],
        timeout=300)
    programs = [first / "build/seen", BUILD / "seen"]
    server = fleet.server(f'loadmodule "{first}/build/seen-module.so"',
                          "enable-module-command yes")
    address = server.url("crawl")
    run([programs[0], "create", address, "--capacity", "500", "--grow", *EXACT])
    workers, known = [Worker(program, address) for program in programs], []

    def share_new_items():
        for turn in (workers, workers[::-1]):
            fresh = hashes(700, len(known))
            assert turn[0].new_among(known[-700:] + fresh) == fresh
            assert turn[1].new_among(fresh) == []
            known.extend(fresh)

    share_new_items()
    for line in steps("Upgrading")[0].splitlines():
        line = re.sub(r"/usr/\S+", str(BUILD / "seen-module.so"), line)
        assert server.call(*shlex.split(line)[1:])
        share_new_items()
    for program in programs:
        port = free_port()
        served = start([program, "serve", server.url(), "--listen", f"{HOST}:{port}"])
        read_until(served.stderr, "listening on")
        answers = run(["redis-cli", "-p", port, "BF.MADD", "crawl", known[0], port]).lines
        assert answers == ["0", "1"]
        assert run([program, "check", "-v", address], input=known, status=1).lines == []
    for worker in workers:
        worker.stop()
    assert info(seen, address)["path"] == "module" and len(info(seen, address)["layers"]) > 1

    # An old worker would overfill a fixed filter's second layer, and ignore a stored fallback.
    for old_filter in (server.url("fixed"), str(tmp_path / "fixed")):
        for change in ((), ("--fallback", address)):
            run([programs[0], "create", old_filter, "--capacity", "1000", *EXACT])
            worker = Worker(programs[0], old_filter)
            seen("add", old_filter, input=["shared"])
            assert worker.new_among(["shared", "new"]) == ["new"]
            seen("add", old_filter, *change, input=hashes(10 if change else 2000))
            worker.child.communicate(b"late\n", timeout=30)
            assert worker.child.returncode == 4
            assert "newer format" in run([programs[0], "info", old_filter], status=4).err
            seen("drop", "--yes", old_filter)
