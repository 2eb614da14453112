"""Runs the C tests of a mirrored filter's log and sectors, in a file and in memory."""
import pytest

from support.process import BUILD, run

PROGRAMS = BUILD / "tests" / "mirror"


@pytest.mark.threaded
@pytest.mark.parametrize("address", ["filter.seen", ":memory:"])
def test_the_store_keeps_what_log_h_promises(address, tmp_path):
    run([PROGRAMS / "test_log_store", address], cwd=tmp_path)


@pytest.mark.parametrize("program", ["test_file_log", "test_file_log_crashes"])
def test_a_file_survives_damage_kills_and_power_cuts(program, tmp_path):
    run([PROGRAMS / program], cwd=tmp_path)
