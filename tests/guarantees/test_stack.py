"""A call fits the stack that seen.h asks for."""
import pytest

from support.library import NEW, OLD, Handle, items

pytestmark = pytest.mark.unsanitized


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_deepest_calls_fit_a_small_stack(fleet, mirrored):
    handle = Handle(wrapper=["prlimit", f"--stack={256 << 10}"])
    handle.create(fleet.cluster().url(), 5000, grow=True, mirrored=mirrored)
    batch = items(20_000)
    assert handle.add(batch) == NEW * len(batch)
    assert handle.check(batch) == OLD * len(batch)
    assert handle.claim(items(2000, "other")) == NEW * 2000
    assert handle.doctor()
