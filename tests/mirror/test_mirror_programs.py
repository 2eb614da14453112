"""Runs the simulation of the protocol, and test_saving.c."""
import pytest

from support.process import BUILD, run

PROGRAMS = BUILD / "tests" / "mirror"
STEPS = ["writing pieces", "writing trailers", "naming a version", "deleting versions",
         "adding a state", "trimming"]
HAZARDS = {
    "lost replies", "records that arrive late", "calls that fail", "other deaths",
    "wins told late", "wins told late, with a window", "reads from before the log's start",
    "adds that lose a race for a table's room", "tables that follow a full table",
    "forgets", "clears", "records that merge items", "trims", "groups refused",
    "limits that rise", "calls that find the filter full", "calls that report a loss",
    "rollbacks of all masters", "rollbacks of the log's master", "rollbacks of another master",
    "rollbacks that come twice in a row", "clocks that go back",
    "records that put items back", "forgets that are done again",
    "loads that race with a forget", "heals that lose a race with a forget",
    "checkpoints that stall across a rollback",
    *(f"{hazard} before {step}" for hazard in ("stalls", "deaths") for step in STEPS)}


def simulate(first, runs):
    """Fails if a guarantee is broken. `simulation SEED 1` then traces that seed."""
    return dict(line.split("\t") for line in run([PROGRAMS / "simulation", first, runs]).lines)


@pytest.mark.unsanitized
def test_no_interleaving_breaks_a_guarantee_and_every_hazard_occurs():
    assert HAZARDS - simulate(100, 800).keys() == set()


def test_a_seed_decides_the_whole_run():
    assert simulate(1, 20) == simulate(1, 20)


def test_a_mirror_can_be_saved(server, name, tmp_path):
    run([PROGRAMS / "test_saving", server.url(name)], cwd=tmp_path)
