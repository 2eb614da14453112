"""Runs the simulation of the protocol, and test_saving.c."""
import pytest

from support.process import BUILD, run

PROGRAMS = BUILD / "tests" / "mirror"
HAZARDS = {"lost replies", "delayed appends", "kills", "checkpoints", "clears", "merges",
           "rollbacks", "runs that deleted segments", "runs that gained layers"}


@pytest.mark.parametrize("first, runs", [
    (1, 50), pytest.param(51, 400, marks=pytest.mark.unsanitized)])
def test_no_interleaving_breaks_a_guarantee(first, runs):
    """`simulation SEED 1` traces a seed that fails."""
    counts = dict(line.split("\t") for line in run([PROGRAMS / "simulation", first, runs]).lines)
    assert {name for name, count in counts.items() if int(count) >= runs / 10} == HAZARDS


def test_a_mirror_can_be_saved(server, name, tmp_path):
    run([PROGRAMS / "test_saving", server.url(name)], cwd=tmp_path)
