"""The jar: its own tests, and its answers beside those of C and Python."""
import shutil
import zipfile
from xml.etree import ElementTree

import pytest
from java_programs import HERE, JUNIT

import seen
from support.bindings import JAR, java
from support.library import NEW, OLD, Handle
from support.process import run
from support.stores import on

SUITES = ["FilterTest", "QueueTest"]
TEXTS = ["", " ", "plain", "é", "e\u0301", "种子", "🧲", "a\0b", "?", "\ufffd", "x" * 70_000]


def dedup(classes, address, lines):
    result = run([*java(), "-cp", f"{JAR}:{classes}", "Dedup", address], input=lines)
    return result.out.split("\n")[:-1]


@pytest.mark.parametrize("store, mirrored", [("file", False), ("redis", True), ("cluster", False)])
def test_its_own_tests_pass(classes, address, mirrored):
    result = run([*java(), f"-Daddress={address}", f"-Dmirrored={mirrored}", "-cp",
                  f"{JAR}:{JUNIT}:{classes}", "org.junit.runner.JUnitCore", *SUITES])
    count = sum((HERE / f"{suite}.java").read_text().count("@Test") for suite in SUITES)
    assert f"OK ({count} tests)" in result.out
    assert [line for line in (result.out + result.err).splitlines()
            if "WARNING" in line and "dropped without being ended" not in line] == []


@on("redis")
def test_the_three_languages_agree(classes, address):
    """Each adds a share of the texts, and must then find exactly the others' shares."""
    with seen.open(address, create=True) as crawl:
        assert crawl.add_many(TEXTS[::2]) == [True] * len(TEXTS[::2])
        assert dedup(classes, address, TEXTS * 2) == TEXTS[1::2]
        assert all(crawl.contains_many(TEXTS)) and crawl.info().items == len(TEXTS)
    assert Handle().open(address).check(TEXTS + ["e"]) == OLD * len(TEXTS) + NEW


def test_the_stand_in_works_on_the_old_key(classes, fleet, command):
    old = fleet.server().url("redis:bloom:filter", "layout=java")
    command("add", "--create", old, input=["种子"])
    assert dedup(classes, old, ["种子", "🧲", "🧲"]) == ["🧲"]
    assert command("check", old, input=["🧲", "other"]).lines == ["🧲"]


@pytest.mark.unsanitized
@on("redis")
def test_a_program_needs_only_the_jar(address, command, tmp_path):
    command("create", address)
    for file in (JAR, HERE / "Dedup.java"):
        shutil.copy(file, tmp_path)
    (tmp_path / "tmp").mkdir()
    result = run(["env", "-i", shutil.which("java"), "-Djava.io.tmpdir=tmp", "-cp", "seen.jar",
                  "Dedup.java", address], input=["a", "b", "a"], cwd=tmp_path)
    assert result.lines == ["a", "b"]
    assert not list((tmp_path / "tmp").iterdir())


def test_the_jar_is_for_java_11_and_has_its_pom_and_javadoc():
    with zipfile.ZipFile(JAR) as jar, zipfile.ZipFile(JAR.with_name("seen-javadoc.jar")) as docs:
        assert jar.read("seen/Filter.class")[7] == 55
        pom = ElementTree.fromstring(jar.read("META-INF/maven/seen/seen/pom.xml"))
        assert pom.findtext("{*}version") == seen.__version__
        assert "seen/Filter.html" in docs.namelist()


@pytest.mark.unsanitized
@pytest.mark.parametrize("store, options", [("file", []), ("redis", ["--mirrored"])])
def test_a_thread_with_little_stack_left_does_not_crash(classes, address, command, tmp_path,
                                                        options):
    command("create", address, *options)
    result = run([*java(), "-cp", f"{JAR}:{classes}", "DeepStack", address], cwd=tmp_path)
    assert result.lines[-1] == "41", result.err[:600]
