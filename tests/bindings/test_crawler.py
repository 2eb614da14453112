"""examples/crawler, in a private swarm."""
import hashlib
import json
from pathlib import Path

import pytest

from support.bindings import PYTHON
from support.process import run


@pytest.mark.unsanitized
def test_two_crawlers_fetch_each_torrent_exactly_once(fleet, command, tmp_path):
    address = f"unix://{fleet.server().socket}#crawl"  # the one way out of the namespace
    command("create", address, "--type", "infohash", "--mirrored")
    swarm = json.loads(run(["unshare", "--net", "--map-root-user", *PYTHON,
                            Path(__file__).with_name("swarm.py"), address, tmp_path, *PYTHON]).out)
    files = list(tmp_path.glob("crawler?/*"))
    assert sorted(file.name for file in files) == sorted(f"{x}.torrent" for x in swarm["seeded"])
    for file in files:
        assert hashlib.sha1(file.read_bytes()[len("d4:info"):-1]).hexdigest() == file.stem
    fetches = [line.split() for lines in swarm["said"] for line in lines]
    assert sorted(words[1] for words in fetches) == sorted(swarm["seeded"])
    assert all(swarm["said"]), "one crawler did all the work"
    assert any(int(words[-1]) > 1 for words in fetches), "nothing was retried"
