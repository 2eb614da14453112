"""A program built against the first release's header must run on every later library."""
import hashlib
import re
from pathlib import Path

import pytest

from support.process import BUILD, at_test_end, run
from support.stores import on

HEADER = Path(__file__).parent / "first" / "seen.h"
PROGRAM = BUILD / "tests" / "release" / "first_program"


def test_the_frozen_header_is_as_it_was_released():
    """If this fails, restore the header. Not even its format may change."""
    assert hashlib.sha256(HEADER.read_bytes()).hexdigest() == (
        "e6ebf80fe6ce2f6d6367e5bb0879bed629ab7246aa9c4dfb30e25d1d8de89223")


def test_it_needs_every_released_function_at_the_released_version():
    released = re.findall(r"(?m)^SEEN_API [^(]*?(\w+)\(", HEADER.read_text())
    needed = re.findall(r" U (seen_\S+)", run(["nm", "-D", PROGRAM]).out)
    assert sorted(needed) == sorted(f"{name}@SEEN_1" for name in released)


def test_it_loads_the_library_of_this_build():
    path = re.search(r"libseen\.so\.1 => (.*) \(", run(["ldd", PROGRAM]).out)[1]
    assert Path(path).samefile(BUILD / "libseen.so")


@pytest.mark.threaded
@on("file", "redis", "cluster", "module")
def test_every_call_does_what_it_did(address, place, name, tmp_path):
    on_redis = []
    if place:
        members = f"{name}-set"
        place.owner(members).call("SADD", members, "a", "bc")
        at_test_end(place.owner(members).call, "DEL", members)
        on_redis = [place.url(), name, place.url(members)]
    assert run([PROGRAM, address, f"{address}-spare", *on_redis], cwd=tmp_path).lines == ["done"]
