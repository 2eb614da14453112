"""The Python package, installed outside the checkout as its users would."""
import re
import shutil
import sys

import pytest

from support.process import BUILD, ROOT, run
from support.stores import on

pytestmark = [pytest.mark.unsanitized, pytest.mark.slow, pytest.mark.timeout(900)]

NEWEST_PYTHON = "3.15"

# Debian's own wheels of setuptools and wheel, so that no index is needed.
OFFLINE = ["--no-index", "--find-links", "/usr/share/python-wheels", "--no-cache-dir", "--quiet"]
JOB = """
import sys, seen, seen.aio
with seen.open(sys.argv[1], create=True, mirrored=True) as crawl:
    answers: list[bool] = crawl.add_many(["a", "b", "a"])
    print(answers, crawl.offer("c"), [task.item for task in crawl.take()], seen.__file__)
"""


@pytest.fixture
def clean(tmp_path):
    """Runs the Python of a new environment."""
    run([sys.executable, "-m", "venv", tmp_path / "venv"])
    return lambda *args, **options: run(
        ["env", "-i", "PATH=/usr/bin:/bin", tmp_path / "venv/bin/python", *args], cwd=tmp_path,
        timeout=350, **options)


@pytest.fixture
def repository(tmp_path):
    """The checkout as it stands, committed."""
    folder = tmp_path / "repository"
    listed = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for file in listed.out.split("\0")[:-1]:
        if (ROOT / file).exists():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, folder / file)
    for words in (["init"], ["add", "."],
                  ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-mtest"]):
        run(["git", *words], cwd=folder)
    return folder


def assert_works(clean, address, tmp_path):
    shutil.rmtree(tmp_path / "repository")
    assert clean("-c", JOB, address).out.startswith(f"[True, True, False] True [b'c'] {tmp_path}")


@on("redis")
def test_it_installs_from_a_wheel_and_is_typed(clean, repository, address, tmp_path):
    clean("-m", "pip", "wheel", *OFFLINE, repository)
    [wheel] = tmp_path.glob("seen-*-cp310-abi3-linux_*.whl")
    clean("-m", "pip", "install", "--no-index", wheel)
    assert_works(clean, address, tmp_path)
    (tmp_path / "job.py").write_text(JOB + "    crawl.add(5)\n")
    findings = run([sys.executable, "-m", "mypy", "--strict", "--python-executable",
                    "venv/bin/python", "job.py"], cwd=tmp_path, status=1).lines
    assert len(findings) == 2 and 'to "add" of "Filter" has incompatible type "int"' in findings[0]


@on("redis")
def test_it_installs_from_a_git_url(clean, repository, address, tmp_path):
    clean("-m", "pip", "install", *OFFLINE, f"git+file://{repository}")
    assert_works(clean, address, tmp_path)


def conda_python(version, *packages):
    """From conda-forge, and kept for later runs."""
    prefix = ROOT / "build-pythons" / version
    if not (prefix / "bin/python").exists():
        run(["micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--override-channels",
             "--channel", "conda-forge", f"python={version}", "pip", *packages], timeout=300)
    assert run([prefix / "bin/python", "--version"]).out.startswith(f"Python {version}.")
    return prefix / "bin/python"


# Before 3.12 None is counted, and a call that returns it without a reference ends up freeing it.
REFERENCES = """
import sys, seen
for _ in range(3):  # the interpreter's own caches settle in the first rounds
    before = sys.getrefcount(None)
    for _ in range(3000):
        seen.open(":memory:", capacity=10).close()
assert sys.getrefcount(None) > before - 1000
"""


def test_the_wheel_of_the_newest_python_passes_its_tests_on_the_oldest(repository, tmp_path):
    claimed = re.search(r'requires-python = ">=(.*)"', (ROOT / "pyproject.toml").read_text())[1]
    newest = conda_python(NEWEST_PYTHON, "setuptools", "wheel")
    oldest = conda_python(claimed, "pytest", "pytest-timeout", "redis-py")
    run([newest, "-m", "pip", "wheel", "--no-index", "--no-build-isolation", "--no-cache-dir",
         "--quiet", repository], cwd=tmp_path, timeout=350)
    # A build folder as the tests expect it, whose package is the wheel's.
    build = tmp_path / "build"
    run([oldest, "-m", "pip", "install", "--no-index", "--target", build / "python",
         *tmp_path.glob("seen-*.whl")])
    (build / "seen").symlink_to(BUILD / "seen")
    run([oldest, "-c", REFERENCES], env={"PYTHONPATH": str(build / "python")})
    run([oldest, "-B", "-m", "pytest", "--sample", "--disable-warnings", "-p", "no:cacheprovider",
         "--basetemp", tmp_path / "tests", *(ROOT / "tests/bindings").glob("test_python*.py")],
        cwd=ROOT, env={"SEEN_BUILD": str(build)}, timeout=350)
