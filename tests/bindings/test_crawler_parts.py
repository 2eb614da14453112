"""The sampler's intervals and the archive's crashes, in examples/crawler. No socket is opened."""
import dataclasses
import datetime
import importlib
import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import libtorrent as lt
import pytest
from swarm import PROGRAMS, index, make_torrent

pytestmark = pytest.mark.unsanitized
HOUR = 3600


@pytest.fixture
def example(monkeypatch):
    """Imports one of its modules."""
    monkeypatch.syspath_prepend(PROGRAMS)
    return importlib.import_module


class Reply(SimpleNamespace):
    """Python cannot make one of libtorrent's alerts."""


class Walk:
    """A sampler with a clock of its own, whose session only notes whom it asks."""

    def __init__(self, module, monkeypatch):
        self.now, self.asked = 1.0, []
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(lt, "dht_sample_infohashes_alert", Reply)
        self.sampler = module.Sampler(SimpleNamespace(
            dht_sample_infohashes=lambda node, _: self.asked.append(node),
            dht_get_peers=lambda _: None))

    def hear(self, sender, interval, *nodes):
        """Returns whom the sampler asks after this reply."""
        self.asked = []
        self.sampler.step([Reply(endpoint=sender, interval=datetime.timedelta(seconds=interval),
                                 samples=[], nodes=[{"endpoint": node} for node in nodes])])
        return self.asked


@pytest.fixture
def walk(example, monkeypatch):
    return Walk(example("sampler"), monkeypatch)


@pytest.mark.parametrize("interval, rest", [(0, 60), (900, 900), (6 * HOUR, 6 * HOUR),
                                            (None, 6 * HOUR)])
def test_a_node_rests_for_its_interval(walk, interval, rest):
    other, node = ("other", 1), ("node", 1)
    assert walk.hear(other, 0, node, node, ("no port", 0)) == [node]
    if interval is not None:
        walk.hear(node, interval)
    walk.now += rest - 1
    assert walk.hear(other, 0, node) == []
    walk.now += 1
    assert walk.hear(other, 0, node) == [node]


def test_the_samplers_memory_does_not_grow_with_time(walk):
    nodes, sizes = zip(itertools.count(), itertools.repeat(1)), []
    for _ in range(3 * 24 * 60):  # three days, with a step each minute
        walk.now += 60
        walk.hear(next(nodes), 6 * HOUR, *itertools.islice(nodes, 8))
        sizes.append(len(walk.sampler._resting) + len(walk.sampler._to_ask))
    assert max(sizes[-1440:]) <= max(sizes[:-1440]) < 12_000


def fetched(example, folder, name):
    torrent = make_torrent(folder / "content", name)
    return example("fetcher").Fetch(set(), [], info=lt.torrent_info(torrent.metainfo),
                                    torrent=lt.bencode(torrent.metainfo), hashes=torrent.hashes)


@pytest.mark.parametrize("step", ["file", "line", "rename"])
def test_a_kill_leaves_no_half_of_a_torrent(example, tmp_path, step):
    archive, folder = example("archive"), tmp_path / "out"
    first, second = (fetched(example, tmp_path, name) for name in ("first", "second"))
    archive.Archive(folder).save(first)

    def write_half_and_die(file, data, write=archive.write_through):
        dies = step == ("line" if data.endswith(b"}\n") else "file")
        write(file, data[:len(data) // 2] if dies else data)
        if dies:
            os._exit(9)

    if not (child := os.fork()):
        try:
            archive.write_through, Path.rename = write_half_and_die, lambda *_: os._exit(9)
            archive.Archive(folder).save(second)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert [file.stem for file in folder.glob("*.torrent")] == first.hashes

    reopened = archive.Archive(folder)
    assert (folder / "torrents.jsonl").read_text().endswith("}\n") and len(index(folder)) == 1
    for fetch in (second, first, second):
        reopened.save(fetch)
    assert [line["name"] for line in index(folder)] == ["first", "second"]
    assert (folder / f"{second.hashes[0]}.torrent").read_bytes() == second.torrent


def test_a_whole_torrent_replaces_its_bare_metadata(example, tmp_path):
    folder, whole = tmp_path / "out", fetched(example, tmp_path, "a")
    bare = dataclasses.replace(whole, torrent=b"")
    archive = example("archive").Archive(folder)
    for fetch, suffix in [(bare, ".info"), (bare, ".info"), (whole, ".torrent"),
                          (bare, ".torrent")]:
        archive.save(fetch)
        assert [file.suffix for file in folder.glob(f"{whole.hashes[0]}.*")] == [suffix]
        assert len(index(folder)) == 1
