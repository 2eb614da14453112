"""A mirrored filter whose root is lost is not taken for one that never was."""
from support import keys
from support.library import Handle, Status, fails


def test_a_lost_root_is_loud(server, name):
    Handle().create(server.url(name), mirrored=True).add(["a"])
    server.call("DEL", keys.parameters(name))
    with fails(Status.LOST, naming="lost its metadata"):
        Handle().create(server.url(name), mirrored=True)
