"""The fixture for the tests that run real workers of release 1.1."""
import pytest

from support.process import ROOT, run


@pytest.fixture(scope="session")
def old_driver(tmp_path_factory):
    """Only the library is built, since 1.1's command needs one that this release does not."""
    folder = tmp_path_factory.mktemp("release-1.1")
    run(["tar", "-x"], input=run(["git", "archive", "04b35f1"], cwd=ROOT).stdout, cwd=folder)
    run(["cmake", "-B", "build", "-DSEEN_PROGRAMS=OFF", "-DCMAKE_BUILD_TYPE=None"], cwd=folder)
    run(["cmake", "--build", "build", "-j2", "--target", "seen_static"], cwd=folder, timeout=300)
    run(["cc", "-D_GNU_SOURCE", "-Isrc", "-Iinclude", "tests/driver/driver.c", "build/libseen.a",
         "-lssl", "-lcrypto", "-lsqlite3", "-lm", "-pthread", "-o", "driver"], cwd=folder)
    return folder / "driver"
