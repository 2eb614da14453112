"""The header and the exported symbols, which each release fixes."""
import re
from pathlib import Path

import pytest

from support.process import BUILD, ROOT, run

HERE = Path(__file__).parent
HEADER = re.sub(r"(?s)/\*.*?\*/", "", (ROOT / "include" / "seen.h").read_text())
SYMBOLS = (HERE / "symbols.txt").read_text().split()


def exported(library):
    rows = map(str.split, run(["nm", "-D", "--defined-only", BUILD / library]).lines)
    return sorted(name for _, kind, name in rows if kind != "A")


def test_the_library_exports_the_pinned_functions_alone():
    assert exported("libseen.so") == sorted(SYMBOLS)
    assert sorted(re.findall(r"(?m)^SEEN_API [^(]*?(\w+)\(", HEADER)) == sorted(
        symbol.split("@")[0] for symbol in SYMBOLS)


def test_the_soname_has_the_major_version():
    assert "soname: [libseen.so.1]" in run(["readelf", "-d", BUILD / "libseen.so"],
                                           env={"LC_ALL": "C"}).out


def test_the_module_exports_its_entry_points_alone():
    assert exported("seen-module.so") == ["RedisModule_OnLoad", "RedisModule_OnUnload"]


@pytest.mark.parametrize("compiler", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
def test_the_header_compiles_with_the_pinned_layouts_and_values(compiler):
    run([*compiler.split(), "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only",
         "-I", ROOT / "include", HERE / "abi.h"])


def test_every_constant_and_field_is_pinned():
    pins = (HERE / "abi.h").read_text()
    assert re.findall(r"PIN\((SEEN_\w+),", pins) == re.findall(r"(SEEN_\w+) =", HEADER)
    assert re.findall(r"(?m)^FIELD\((\w+), (\w+),", pins) == [
        (struct, field)
        for struct, body in re.findall(r"typedef struct (\w+) \{([^}]*)", HEADER)
        for field in re.findall(r"(\w+)(?:\[\d+\])*;", body)]


def test_equal_parameters_give_the_pinned_geometries():
    run([BUILD / "tests" / "release" / "test_geometry"])
