"""Runs the cmocka programs: unit/ once, and library/ on every store."""
import pytest

from support.process import BUILD, ROOT, run


def programs(folder):
    return [pytest.param(
        BUILD / "tests" / folder / source.stem, id=source.stem,
        marks=[pytest.mark.threaded] * ("pthread_create" in source.read_text())
    ) for source in sorted((ROOT / "tests" / folder).glob("test_*.c"))]


@pytest.mark.parametrize("program", programs("unit"))
def test_the_unit_program_passes(program, tmp_path):
    run([program], cwd=tmp_path)


def on_every_store(program):
    for store in ("memory", "file", "redis", "cluster"):
        large_sample = (program.id, store) == ("test_error_rate", "memory")
        yield pytest.param(*program.values, store, id=f"{program.id}-{store}",
                           marks=[*program.marks, *[pytest.mark.unsanitized] * large_sample])


@pytest.mark.parametrize("program, store", [
    case for program in programs("library") for case in on_every_store(program)])
def test_the_library_program_passes(program, address, tmp_path):
    """The program makes and drops its filters at `address`."""
    run([program, address], cwd=tmp_path)
