"""Keeps what `seen serve` remembers between runs out of the user's home folder."""
import uuid

import pytest


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
    """One for each test, since tests reuse ports and keys. The first server to need it makes it."""
    folder = tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
