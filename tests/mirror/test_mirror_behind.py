"""A worker that meets a rollback only when its place in the log has been deleted."""
from mirrors import mirrored

from support.library import NEW, OLD, Detail, Handle, items


def test_it_still_puts_back_what_was_lost(fleet):
    server = fleet.server()
    worker = mirrored(server.url())
    server.call("SAVE")
    assert worker.add(["mine"]) == NEW
    server.kill()
    server.start()
    Handle().open(server.url()).add(items(60_000))
    assert worker.add(["next"]) == NEW
    assert worker.inspect(Detail.CACHED).rollbacks == 1
    assert Handle().open(server.url()).check(["mine"]) == OLD


def test_a_new_connection_alone_is_no_rollback(fleet):
    server = fleet.server()
    worker = mirrored(server.url())
    assert worker.add(["mine"]) == NEW
    server.call("CLIENT", "KILL", "TYPE", "normal")
    Handle().open(server.url()).add(items(60_000))
    assert worker.add(["next", "mine"]) == NEW + OLD
    assert worker.inspect(Detail.CACHED).rollbacks == 0
