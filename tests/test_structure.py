"""The files of src/ depend on each other one way only, by what the compiler made of them."""
import collections
import json
import os
import re
import shlex
from pathlib import Path

import pytest

from support.process import BUILD, run

pytestmark = pytest.mark.unsanitized

FOLDERS = {"command": "cli", "serve": "serve", "module": "module"}
PARTS = ["library", *FOLDERS]

Unit = collections.namedtuple("Unit", "source part folder compiler object")


@pytest.fixture(scope="module")
def src():
    """That of the checkout which the build was made from."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    return Path(re.search(r"(?m)^CMAKE_HOME_DIRECTORY:\w+=(.*)", cache)[1]).resolve() / "src"


@pytest.fixture(scope="module")
def units(src):
    """From the build's own list, since its folders keep the objects of files that are gone."""
    found = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source, folder = Path(entry["file"]).resolve(), Path(entry["directory"]).resolve()
        if folder.is_relative_to(BUILD / "src") and source.exists():
            # By who builds it: the module has its own objects of core/.
            part = next((part for part, name in FOLDERS.items()
                         if folder.is_relative_to(BUILD / "src" / name)), "library")
            words = shlex.split(entry["command"])
            at = words.index("-o")  # then come only the object, -c and the source
            found.append(Unit(os.path.relpath(source, src), part, folder, words[:at],
                              folder / words[at + 1]))
    unbuilt = {str(path.relative_to(src)) for path in src.rglob("*.c")} - {
        unit.source for unit in found}
    assert not unbuilt, "the build is out of date"
    return found


def symbols(units, part, which):
    """Pairs of a source file and a symbol."""
    sources = {str(unit.object): unit.source for unit in units if unit.part == part}
    assert sources, f"the build has no {part}"
    rows = run(["nm", "--portability", "--print-file-name", "--extern-only", which, *sources]).lines
    return [(sources[path], rest.split()[0])
            for path, rest in (row.rsplit(": ", 1) for row in rows)]


def uses(units, user, provider):
    """`uses(...)[a][b]` lists the symbols that file a needs and file b defines."""
    homes = {name: source for source, name in symbols(units, provider, "--defined-only")}
    graph = {}
    for source, name in symbols(units, user, "--undefined-only"):
        if name in homes:
            graph.setdefault(source, {}).setdefault(homes[name], []).append(name)
    assert graph, f"nm shows no use of the {provider} by the {user}"
    return graph


def headers(unit, file):
    """The compiler lists them, so neither a relative path nor another header can hide one."""
    rule = run([*unit.compiler, "-MM", file], cwd=unit.folder).out
    return {(unit.folder / word).resolve()
            for word in shlex.split(rule.replace("\\\n", " "))[1:]} - {file}


def add_types(graph, units, src, part):
    """Types leave no symbols, so a.c also needs b.c if a.h includes b.h.

    What a.c itself includes does not count: many files share a header that is named after one.
    """
    owners = {(src / unit.source).with_suffix(".h"): unit for unit in units if unit.part == part}
    for own in filter(Path.exists, owners):
        for other in headers(owners[own], own) & owners.keys():
            reasons = graph.setdefault(owners[own].source, {}).setdefault(owners[other].source, [])
            reasons.append(f"{own.name} includes {other.name}")


def reachable(graph, start):
    found, waiting = set(), [start]
    while waiting:
        further = set(graph.get(waiting.pop(), ())) - found
        found |= further
        waiting += further
    return found


def circles(graph):
    """Each largest group of files that all lead to each other."""
    reach = {file: reachable(graph, file) for file in graph}
    groups = {tuple(sorted(other for other in reach[file] if file in reach.get(other, ())))
              for file in graph}
    return sorted(filter(None, groups))


def describe(graph, circle):
    return f"a circle among {', '.join(circle)}:\n" + "".join(
        f"    {user} -> {provider}: {', '.join(names)}\n"
        for user in circle for provider, names in sorted(graph[user].items()) if provider in circle)


def test_circles_of_any_length_are_found_and_nothing_else():
    graph = {"a": "b", "b": "ac", "c": "d", "d": "e", "e": "f", "f": "dg", "h": "ag"}
    assert circles(graph) == [("a", "b"), ("d", "e", "f")]


@pytest.mark.parametrize("part", PARTS)
def test_no_files_need_each_other_in_a_circle(units, src, part):
    graph = uses(units, part, part)
    add_types(graph, units, src, part)
    if found := circles(graph):
        pytest.fail("".join(describe(graph, circle) for circle in found), pytrace=False)


@pytest.mark.parametrize("part", ["command", "serve"])
def test_a_program_includes_no_header_of_the_library_but_the_public_one(units, src, part):
    included = {(unit.source, header) for unit in units if unit.part == part
                for header in headers(unit, src / unit.source)}
    assert {os.path.relpath(header, src.parent) for _, header in included
            if header.is_relative_to(src.parent / "include")} == {"include/seen.h"}
    assert [f"{source} includes {header.relative_to(src)}" for source, header in sorted(included)
            if header.is_relative_to(src)
            and header.relative_to(src).parts[0] not in ("cli", "serve")] == []


@pytest.mark.parametrize("part", ["command", "serve"])
def test_a_program_needs_only_the_public_symbols_of_the_library(units, part):
    """It links statically, so a declaration of its own would reach the others."""
    assert [f"{source} needs {name}" for source, providers in uses(units, part, "library").items()
            for names in providers.values() for name in names if not name.startswith("seen_")] == []
