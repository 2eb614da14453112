"""The steps of growth: their size, their error rate, and how they are foretold."""
import json
import re
import time

import pytest

from support.command import finish, info, send
from support.library import OLD, Detail, Handle, Status, fails, items


def plan(seen, *options):
    return json.loads(seen("plan", "--json", *options).out)


def numbers(first, end):
    return "".join(f"{number}\n" for number in range(first, end))


def test_each_step_comes_as_foretold_and_the_error_rate_holds_before_it(seen):
    options = ("--capacity", "20k", "--grow", "--error-rate", "0.001")
    seen("create", "f", *options)
    (seen.folder / "strangers").write_text(numbers(10**9, 10**9 + 200_000))
    done = 0
    for layers in range(1, 13):
        before = info(seen, "f")
        almost = done + (before["next_step_items"] - before["items"]) * 9 // 10
        seen("add", "f", input=numbers(done, almost))
        assert len(info(seen, "f")["layers"]) == layers
        assert plan(seen, *options, "--items", almost)["bytes"] == before["bytes"]
        assert len(seen("check", "f", "strangers", status=None).lines) <= 200
        done = almost + (almost - done) // 4
        notice = seen("add", "f", input=numbers(almost, done)).err
        assert f"has grown to {layers + 1} layers" in notice
        assert info(seen, "f")["bytes"] == before["bytes"] + before["next_step_bytes"]


def test_the_default_takes_few_bits(seen):
    assert plan(seen, "--items", "25M")["bits_per_item"] < 35
    assert "next step" in seen("plan", "--items", "25M").out


@pytest.mark.parametrize("error_rate", [0.5, 1e-4, 1e-9])
def test_a_fixed_filter_takes_its_first_step_at_its_capacity(seen, error_rate):
    options = ("--capacity", "1M", "--error-rate", error_rate)
    full = plan(seen, *options, "--items", "1M")
    assert full["next_step_items"] == 10**6 and full["bytes"] == plan(seen, *options)["bytes"]
    assert plan(seen, *options, "--items", 10**6 + 1)["bytes"] == (
        full["bytes"] + full["next_step_bytes"])
    assert plan(seen, *options, "--items", "1T")["current_error_rate"] <= error_rate


def test_a_max_size_ends_the_plan_where_it_ends_the_filter(seen):
    options = ("--capacity", "10k", "--grow", "--max-size", "300k")
    seen("add", "f", *options, input=numbers(0, 100_000), status=4)
    full = info(seen, "f")
    assert full["next_step_bytes"] is None and "full at about" in seen("info", "f").out
    assert plan(seen, *options, "--items", full["items"] * 49 // 50)["bytes"] == full["bytes"]
    assert "full at about" in seen("plan", *options, "--items", "100k", status=4).err


def test_quiet_keeps_the_notice_back(seen):
    assert not seen("add", "f", "-q", "--capacity", "1k", "--grow", input=numbers(0, 5000)).err


@pytest.mark.parametrize("expansion", [1, 2, 5])
def test_an_expansion_sets_each_step(tmp_path, expansion):
    handle = Handle().create(tmp_path / "f", 1600, expansion=expansion)
    batch = items(12_000)
    handle.add(batch)
    capacities = [layer.capacity for layer in handle.layers()]
    assert len(capacities) > 2
    assert capacities == [1700 * expansion**level for level in range(len(capacities))]
    assert handle.check(batch) == OLD * len(batch)
    assert handle.inspect(Detail.CACHED).next_step_bytes == 0
    with fails(Status.MISMATCH, naming="expansion"):
        Handle().open(tmp_path / "f", expansion=3)


def test_an_expansion_has_a_limit():
    with fails(Status.ARGUMENT, naming="expansion"):
        Handle().plan(expansion=32769)


def test_a_window_that_only_turns_over_is_not_said_to_grow(seen):
    worker = seen.start("dedup", "f", "--window", "1s", "--capacity", "1000")
    for number in range(35):
        send(worker, f"line {number}")
        time.sleep(0.1)
    sizes = re.findall("has grown to (.*)", finish(worker)[2])
    assert sizes and len(sizes) == len(set(sizes))
