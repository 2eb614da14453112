"""`list` names every filter that the user may read, or fails."""
import pytest

from support.command import QUICK
from support.library import Handle
from support.stores import MINIMAL_USER

NAMES = [f"name{number}" for number in range(8)]
LOGIN = "crawler:pw"


def create_all(place):
    for name in NAMES:
        Handle().create(place.url(name), 100)


@pytest.mark.parametrize("slots", [0, 100])
def test_a_node_that_has_not_joined_is_not_an_empty_cluster(fleet, seen, slots):
    stray = fleet.server("cluster-enabled yes")
    for slot in range(slots):
        stray.call("CLUSTER", "ADDSLOTS", slot)
    error = seen("list", stray.url(), *QUICK, status=4).err
    assert ("CLUSTERDOWN" if slots else "not joined") in error


def test_such_a_node_is_passed_over_for_the_next(fleet, seen):
    stray, cluster = fleet.server("cluster-enabled yes"), fleet.cluster()
    create_all(cluster)
    assert seen("list", f"redis://{stray.endpoint},{cluster.nodes[0].endpoint}").lines == NAMES


@pytest.mark.parametrize("kind", ["server", "cluster"])
def test_a_user_with_one_filter_is_shown_that_one(fleet, seen, kind):
    user = MINIMAL_USER.replace("~seen:*", "~seen:{name3}* ~seen:name3:*")
    place = getattr(fleet, kind)(user)
    create_all(place)
    assert seen("list", place.url(auth=LOGIN)).lines == ["name3"]


def test_a_user_who_may_read_nothing_is_refused(fleet, seen):
    server = fleet.server(f"{MINIMAL_USER} -getrange")
    create_all(server)
    assert "getrange" in seen("list", server.url(auth=LOGIN), status=4).err


@pytest.mark.parametrize("option", [f"{MINIMAL_USER} -cluster +exists",
                                    f'{MINIMAL_USER}\nrename-command CLUSTER ""'],
                         ids=["forbidden", "renamed"])
def test_one_server_is_not_asked_about_every_slot(fleet, seen, option):
    server = fleet.server(option.replace(" +cluster|slots", ""))
    create_all(server)
    proxy = fleet.proxy(server)
    assert seen("list", proxy.url(auth=LOGIN)).lines == NAMES
    assert len(proxy.commands) < 30


def test_cluster_nodes_stands_in_for_cluster_slots(fleet, seen):
    cluster = fleet.cluster(f"{MINIMAL_USER} -cluster +cluster|nodes +exists")
    create_all(cluster)
    proxy = fleet.proxy(cluster.nodes[0])
    assert seen("list", proxy.url(auth=LOGIN)).lines == NAMES
    assert len(proxy.commands) < 30


def test_with_neither_every_master_is_still_found(fleet, seen):
    cluster = fleet.cluster(f"{MINIMAL_USER} -cluster")
    create_all(cluster)
    assert seen("list", cluster.url(auth=LOGIN)).lines == NAMES
