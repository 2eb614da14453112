"""Compressed input, from a file or a pipe."""
import bz2
import gzip
import lzma
import os
import tarfile
import zlib

import pytest

from support.command import EXACT, finish, hashes, peak_memory, read_until, wait_until_taken
from support.process import BUILD, as_bytes, run

PACKERS = {"gzip": lambda data: gzip.compress(data, 1), "bzip2": lambda data: bz2.compress(data, 1),
           "xz": lambda data: lzma.compress(data, preset=0),
           "zstd": lambda data: run(["zstd", "-c"], input=data).stdout}
ITEMS = hashes(30000)


@pytest.fixture(params=PACKERS)
def pack(request):
    return PACKERS[request.param]


def test_members_files_and_pipes_give_the_same_lines(seen, tmp_path, pack):
    data = as_bytes(ITEMS)
    packed = pack(data[:1000]) + pack(b"") + bytes(8) + pack(data[1000:-1]) + bytes(512)
    (tmp_path / "packed").write_bytes(packed)
    (tmp_path / "empty").write_bytes(pack(b""))
    (tmp_path / "utf-16").write_bytes(pack("é\r\n".encode("utf-16")))
    (tmp_path / "plain").write_text("plain\n")
    assert seen("dedup", ":memory:", *EXACT, "packed", "empty", "utf-16", "plain"
                ).lines == ITEMS + ["é", "plain"]
    assert seen("dedup", ":memory:", *EXACT, input=packed).lines == ITEMS
    assert seen("dedup", ":memory:", "-0", input=pack(b"a\0a\0b")).stdout == b"a\0b\0"


def test_a_stream_sent_byte_by_byte(seen, pack):
    child = seen.start("dedup", ":memory:")
    for byte in pack(b"one\ntwo\n"):
        os.write(child.stdin.fileno(), bytes([byte]))
        wait_until_taken(child)
    assert read_until(child.stdout, "two\n") == "one\ntwo\n"
    assert finish(child) == (0, [], "")


def test_a_file_cut_short_gives_its_whole_lines_and_an_error(seen, pack):
    packed = pack(as_bytes(ITEMS))
    result = seen("dedup", ":memory:", *EXACT, input=packed[:len(packed) * 2 // 3], status=4)
    assert len(result.lines) > len(ITEMS) // 2 and result.lines == ITEMS[:len(result.lines)]
    assert "ends early" in result.err


def test_a_last_block_is_given_whole_though_no_bytes_follow_it(seen):
    lines = ITEMS[:15000]
    without_trailer = bz2.compress(as_bytes(lines), 9)[:-10]
    assert seen("dedup", ":memory:", *EXACT, input=without_trailer, status=4).lines == lines


@pytest.mark.parametrize("damage", [lambda data: data + b"more text, which is not packed\n",
                                    lambda data: data[:-3] + bytes([data[-3] ^ 1]) + data[-2:]],
                         ids=["garbage", "checksum"])
def test_damage_is_an_error_after_the_good_lines(seen, pack, damage):
    result = seen("dedup", ":memory:", *EXACT, input=damage(pack(as_bytes(ITEMS))), status=4)
    assert result.lines == ITEMS and "is damaged" in result.err


@pytest.mark.parametrize("inner, advice", [
    (tarfile.TarInfo("list").tobuf(), "tar -xOf"), (gzip.compress(b"a\n"), "compressed twice")],
    ids=range(2))
def test_what_is_packed_must_be_text(seen, inner, advice):
    result = seen("dedup", ":memory:", input=gzip.compress(inner), status=4)
    assert advice in result.err and not result.out


def test_a_window_too_large_is_refused(seen):
    packed = run(["zstd", "-c", "--long=30"], input=b"a\n").stdout
    assert "too much memory" in seen("dedup", ":memory:", input=packed, status=4).err


def test_a_live_stream_is_answered_as_it_is_flushed(seen):
    child = seen.start("dedup", ":memory:")
    packer = zlib.compressobj(wbits=31)
    os.write(child.stdin.fileno(), packer.compress(b"one\n") + packer.flush(zlib.Z_SYNC_FLUSH))
    assert read_until(child.stdout, "\n") == "one\n"
    os.write(child.stdin.fileno(), packer.flush())
    assert finish(child) == (0, [], "")


@pytest.mark.unsanitized
def test_memory_does_not_follow_the_unpacked_size(seen, tmp_path):
    zstd = PACKERS["zstd"]
    child = seen.start("dedup", ":memory:", "--capacity", "1000")
    os.write(child.stdin.fileno(), zstd(b"a" * 99_999 + b"\n") * 1000 + zstd(b"end\n"))
    read_until(child.stdout, "end\n")
    assert peak_memory(child) < 30 << 20
    (tmp_path / "long").write_bytes(zstd(b"a\n") + zstd(b"x" * (64 << 20)) * 16 + zstd(b"\nb\n"))
    result = run(["sh", "-c", 'ulimit -v 150000; exec "$0" dedup :memory: --capacity 1000 long',
                  BUILD / "seen"], cwd=tmp_path, status=3)
    assert result.lines == ["a", "b"] and "long:2: the line is longer than 16 MiB" in result.err
