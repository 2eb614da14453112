"""An installed seen, and seen inside another project, as their users meet them."""
import json
import re
import shlex
from pathlib import Path

import pytest

from support.process import BUILD, ROOT, end_children, run

pytestmark = pytest.mark.unsanitized

CONSUMER = Path(__file__).parent / "consumer"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved once installed, so that any absolute path in it fails."""
    folder = tmp_path_factory.mktemp("install")
    run(["cmake", "--install", BUILD, "--prefix", folder / "first"])
    end_children()
    return (folder / "first").rename(folder / "moved")


def find(prefix, name):
    [path] = prefix.rglob(name)
    return path


def assert_runs(program, shared, **options):
    assert run([program], **options).lines == ["new", "old"]
    assert ("libseen.so.1" in run(["readelf", "-d", program]).out) == shared


@pytest.mark.parametrize("shared", [True, False])
def test_pkg_config_gives_the_flags(prefix, tmp_path, shared):
    folder = find(prefix, "seen.pc").parent
    flags = run(["pkg-config", "--cflags", "--libs", "seen", *["--static"] * (not shared)],
                env={"PKG_CONFIG_PATH": str(folder)}).out
    if not shared:
        flags = flags.replace("-lseen", "-l:libseen.a")
    run(["cc", CONSUMER / "main.c", "-o", tmp_path / "program", *shlex.split(flags)])
    assert_runs(tmp_path / "program", shared, env={"LD_LIBRARY_PATH": str(folder.parent)})


def configure(folder, *options):
    run(["cmake", "-S", CONSUMER, "-B", folder, *options])


def test_find_package_gives_both_libraries(prefix, tmp_path):
    """Even through a link to the libraries' folder, as /lib is to /usr/lib."""
    [libraries] = prefix.glob("lib*")
    (tmp_path / libraries.name).symlink_to(libraries)
    configure(tmp_path, f"-DCMAKE_PREFIX_PATH={tmp_path}")
    run(["cmake", "--build", tmp_path])
    assert_runs(tmp_path / "with_shared", shared=True)
    assert_runs(tmp_path / "with_static", shared=False)


def test_a_parent_project_gets_the_library_and_nothing_else(tmp_path):
    configure(tmp_path, f"-DSEEN_SOURCE={ROOT}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    units = json.loads((tmp_path / "compile_commands.json").read_text())
    assert {re.search(r"(\w+)\.dir/", unit["command"])[1] for unit in units} == {
        "seen_objects", "with_shared", "with_static"}
    for unit in units:
        if unit["file"] == str(CONSUMER / "main.c"):
            assert not re.search(r" -([WDOf]|std)", unit["command"])
    cache = (tmp_path / "CMakeCache.txt").read_text()
    assert re.findall(r"(?m)^(?:SEEN_|CPACK_|CMAKE_PROJECT_VERSION)\w*", cache) == ["SEEN_SOURCE"]
    assert "CMAKE_BUILD_TYPE:STRING=\n" in cache
    run(["cmake", "--install", tmp_path, "--prefix", tmp_path / "prefix"])
    assert not (tmp_path / "prefix").exists()


def test_the_command_works_through_the_installed_module(prefix, fleet):
    server = fleet.server(f'loadmodule "{find(prefix, "seen-module.so")}"')
    assert run([prefix / "bin" / "seen", "dedup", "--create", server.url("crawl", "path=module")],
               input=["a", "b", "a"]).lines == ["a", "b"]


@pytest.fixture
def options(seen):
    """Each command's options, as its help gives them."""
    table = re.search(r"(?s)Commands:(.*?)\n\n", seen("--help").out)[1]
    commands = re.findall(r"(?m)^  (\w+(?: \w+)?)  ", table)
    assert "dedup" in commands
    return {command: re.findall(r"(?m)^  (?:-\w,|   ) (--[\w-]+)",
                                seen(*command.split(), "--help").out)
            for command in commands}


def test_the_man_page_has_every_command_and_option(prefix, options):
    page = find(prefix, "man1/seen.1").read_text().replace("\\-", "-")
    assert re.findall(r'(?m)^\.SS "seen ([a-z]+(?: [a-z]+)?)', page) == list(options)
    assert set(re.findall(r"\.TP\n.*?(--[\w-]+)", page)) == set(sum(options.values(), []))
    assert re.findall(r"(?m)^\.SH (.*)", page) == [
        "NAME", "SYNOPSIS", "DESCRIPTION", "COMMANDS", "OPTIONS", "ADDRESSES", "EXAMPLES",
        "EXIT STATUS", "SIGNALS", "FILES", "ENVIRONMENT", "SEE ALSO"]


def test_bash_completes_commands_options_and_choices(prefix, options):
    def complete(*words):
        script = ('source "$0"; COMP_WORDS=(seen "$@"); COMP_CWORD=$#; _seen;'
                  'echo "${COMPREPLY[@]}"')
        return run(["bash", "-c", script, find(prefix, "seen.bash"), *words]).out.split()
    assert complete("") == [command for command in options if " " not in command]
    assert {command: complete(*command.split(), "--") for command in options} == options
    assert complete("queue", "ret") == complete("help", "queue", "ret") == ["retry"]
    assert complete("queue", "list", "f", "--state", "g") == ["given-up"]
    assert complete("dedup", "--type", "") == ["text", "infohash"]
    assert complete("dedup", "--on-error", "=", "s") == ["seen"]
    assert complete("dedup", "--capacity", "") == []
    assert complete("run", "crawl.seen", "--", "fetch", "--") == []


def test_zsh_is_given_each_commands_options(prefix, options):
    script = 'source "$0" 2>/dev/null; _seen_arguments $1; print -rl -- $reply'
    for command, expected in options.items():
        out = run(["zsh", "-fc", script, find(prefix, "_seen"), command]).out
        assert re.findall(r"(?m)^(?:\(.*?\))?(--[\w-]+)=?\[", out) == expected
