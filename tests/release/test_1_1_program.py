"""A program built against the header of release 1.1 must run on every later library."""
import hashlib
import re
from pathlib import Path

from support.process import BUILD, run
from support.stores import on

HERE = Path(__file__).parent
HEADER = HERE / "1.1" / "seen.h"
PROGRAM = BUILD / "tests" / "release" / "1.1_program"


def functions(header):
    return set(re.findall(r"(?m)^SEEN_API [^(]*?(\w+)\(", header.read_text()))


def test_the_frozen_header_is_as_it_was_released():
    """If this fails, restore the header. Not even its format may change."""
    assert hashlib.sha256(HEADER.read_bytes()).hexdigest() == (
        "ca082eb70a2b01c74ea9d786d01447545fa0cb9408ec0f91b6efe4bc088a7aca")


def test_it_needs_every_function_that_the_release_added():
    needed = re.findall(r" U (seen_\w+)@SEEN_1\.1\b", run(["nm", "-D", PROGRAM]).out)
    assert set(needed) == functions(HEADER) - functions(HERE / "first" / "seen.h")


def test_it_loads_the_library_of_this_build():
    path = re.search(r"libseen\.so\.1 => (.*) \(", run(["ldd", PROGRAM]).out)[1]
    assert Path(path).samefile(BUILD / "libseen.so")


@on("file", "redis", "cluster", "module")
def test_every_call_does_what_it_did(place, name, tmp_path):
    where = place.url() if place else tmp_path
    assert run([PROGRAM, where, name], cwd=tmp_path).lines == ["done"]
