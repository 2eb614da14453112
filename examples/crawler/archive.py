# mypy: disable-error-code="import"
"""The folder of results: HASH.torrent for each torrent, and a line about it in torrents.jsonl.

Processes may share the folder. After a kill or a full disk, a torrent has both or neither.
"""
import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import libtorrent as lt

from fetcher import Fetch

MOST_PATH_CHARACTERS = 1_000_000  # in one line; nested folders let a small torrent have gigabytes


def describe(fetch: Fetch) -> dict[str, Any]:
    """Returns the torrent's line in torrents.jsonl."""
    storage = fetch.info.files()
    files = []
    size = count = characters = 0
    for index in range(storage.num_files()):
        if not storage.file_flags(index) & lt.file_storage.flag_pad_file:
            size += storage.file_size(index)
            count += 1
            if characters < MOST_PATH_CHARACTERS:
                path = harmless(storage.file_path(index))
                files.append({"path": path, "size": storage.file_size(index)})
                characters += len(path)
    both = fetch.info.info_hashes()
    return {"hash": fetch.hashes[0], "v2_hash": str(both.v2) if both.has_v2() else None,
            "name": harmless(fetch.info.name()), "size": size, "file_count": count, "files": files}


def harmless(path: str) -> str:
    """libtorrent replaces invalid UTF-8, but lets some control characters and some ".." through."""
    path = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\\]", "_", path)
    return "/".join("_" if part in ("", ".", "..") else part for part in path.split("/"))


def write_through(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


class Archive:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._index = folder / "torrents.jsonl"
        self._unfinished = folder / ".unfinished"
        self._unfinished.mkdir(parents=True, exist_ok=True)
        with self._locked():
            self._index.touch()

    def save(self, fetch: Fetch) -> None:
        """Returns once the torrent is on the disk. It leaves a complete one that is there."""
        torrent = self._folder / f"{fetch.hashes[0]}.torrent"
        # A v2 .torrent file is invalid without its piece layers, so bare metadata has another name.
        bare = torrent.with_suffix(".info")
        line = json.dumps(describe(fetch)).encode() + b"\n"
        with self._locked() as folder, self._index.open("ab") as index:
            if torrent.exists() or (bare.exists() and not fetch.torrent):
                return
            draft = self._unfinished / str(index.tell())
            with draft.open("wb") as file:
                write_through(file, fetch.torrent or fetch.info.info_section())
            if not bare.exists():
                write_through(index, line)
            draft.rename(torrent if fetch.torrent else bare)
            os.fsync(folder)
            if fetch.torrent:
                bare.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[int]:
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._undo()
            try:
                yield folder
            finally:
                self._undo()
        finally:
            os.close(folder)

    def _undo(self) -> None:
        """A save that did not finish has left a draft, whose name is where its line begins."""
        for draft in self._unfinished.iterdir():
            if self._index.exists() and self._index.stat().st_size > int(draft.name):
                os.truncate(self._index, int(draft.name))
            draft.unlink()
