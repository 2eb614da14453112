"""Compressed input, from a file or a pipe."""
import bz2
import gzip
import lzma
import os
import pickle
import sqlite3
import tarfile
import zlib

import pytest

from support.command import EXACT, finish, hashes, peak_memory, read_until, wait_until_taken
from support.process import BUILD, ROOT, as_bytes, run

PACKERS = {"gzip": lambda data: gzip.compress(data, 1), "bzip2": lambda data: bz2.compress(data, 1),
           "xz": lambda data: lzma.compress(data, preset=0),
           "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
           "zlib": zlib.compress,
           "zstd": lambda data: run(["zstd", "-c"], input=data).stdout}
CHECKSUMMED = [name for name in PACKERS if name != "lzma"]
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
@pytest.mark.parametrize("pack", CHECKSUMMED, indirect=True)
def test_damage_is_an_error_after_the_good_lines(seen, pack, damage):
    result = seen("dedup", ":memory:", *EXACT, input=damage(pack(as_bytes(ITEMS))), status=4)
    assert result.lines == ITEMS and "is damaged" in result.err


@pytest.mark.parametrize("inner, advice", [
    (tarfile.TarInfo("list").tobuf(), "tar -xOf"), (gzip.compress(b"a\n"), "compressed twice")],
    ids=range(2))
def test_what_is_packed_must_be_text(seen, inner, advice):
    result = seen("dedup", ":memory:", input=gzip.compress(inner), status=4)
    assert advice in result.err and not result.out


def in_a_file_and_a_pipe(seen, data, *options, **expected):
    (seen.folder / "in").write_bytes(data)
    return [seen("dedup", ":memory:", *options, "in", **expected),
            seen("dedup", ":memory:", *options, input=data, **expected)]


@pytest.mark.parametrize("file", ["old-format.lzma", "skippable-frame.zst"])
def test_formats_with_an_unusual_start(seen, file):
    for result in in_a_file_and_a_pipe(seen, (ROOT / "tests" / "data" / file).read_bytes()):
        assert result.lines == ["a", "b"]


def skippable_frame(kind, content):
    return bytes([0x50 + kind]) + b"*M\x18" + len(content).to_bytes(4, "little") + content


def test_every_kind_of_skippable_frame(seen):
    packed = PACKERS["zstd"](b"a\nb\n")
    for kind in range(16):
        frame = skippable_frame(kind, b"note\n" * kind * 10_000)
        for result in in_a_file_and_a_pipe(seen, frame + packed + frame):
            assert result.lines == ["a", "b"]


def test_lzma_with_other_settings_or_a_known_size(seen):
    unusual = lzma.compress(b"a\nb\n", lzma.FORMAT_ALONE, filters=[
        {"id": lzma.FILTER_LZMA1, "lc": 4, "pb": 0, "dict_size": 4096}])
    usual = PACKERS["lzma"](b"a\nb\n")
    for packed in (unusual, usual[:5] + (4).to_bytes(8, "little") + usual[13:]):
        assert seen("dedup", ":memory:", input=packed).lines == ["a", "b"]


@pytest.mark.parametrize("level", [0, 1, 3, 6, 9])
def test_zlib_of_any_level_and_size(seen, tmp_path, level):
    for count in range(40):
        (tmp_path / f"in{count}").write_bytes(zlib.compress(as_bytes(ITEMS[:count]), level))
    assert seen("dedup", ":memory:", *(f"in{count}" for count in range(40))).lines == ITEMS[:39]


def sqlite_database():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE torrents (hash)")
    return database.serialize()


@pytest.mark.parametrize("name, data", [
    ("lz4", skippable_frame(3, b"note") + b"\x04\x22\x4d\x18\x64\x40\xa7"),
    ("lz4", b"\x02\x21\x4c\x18\x05\0\0\0\x40a\nb\n"), ("lzip", b"LZIP\x01\x0c\0\x30\x82"),
    ("compress", b"\x1f\x9d\x90a\x14\x88Q\0"), ("lzop", b"\x89LZO\0\r\n\x1a\n\x10\x40"),
    ("Snappy", b"\xff\x06\0\0sNaPpY\x01\x08\0\0"), ("RAR", b"Rar!\x1a\x07\x01\0"),
    ("Parquet", b"PAR1\x15\x04\x15\x14\n"), ("Arrow", b"ARROW1\0\0\xff\xff\xff\xff"),
    ("Avro", b"Obj\x01\x04\x14avro.codec\x08null"), ("SQLite", sqlite_database()),
    ("pickle", pickle.dumps(ITEMS[:9], 4)), ("PDF", b"%PDF-1.7\n%\xe2\xe3\n"),
    ("a filter", (ROOT / "tests" / "release" / "golden" / "fixed.seen").read_bytes()),
    ("tar", tarfile.TarInfo("list").tobuf(tarfile.GNU_FORMAT)),
    ("UTF-32LE", "a\nb\n".encode("utf-32-le")), ("UTF-32BE", "a\nb\n".encode("utf-32-be"))],
    ids=lambda value: value if isinstance(value, str) else "")
def test_other_formats_are_refused_by_name(seen, name, data):
    for result in in_a_file_and_a_pipe(seen, data, status=4):
        assert name in result.err and not result.out


def test_brotli_is_known_by_its_files_name(seen, tmp_path):
    (tmp_path / "list.br").write_bytes(b"\x8f\x01\x80a\nb\n\x03")
    (tmp_path / "sites.com.br").write_text("são-paulo\n")
    assert "brotli -dc" in seen("add", ":memory:", "list.br", status=4).err
    assert seen("dedup", ":memory:", "sites.com.br").lines == ["são-paulo"]


def test_text_that_resembles_a_format_is_text(seen, tmp_path):
    lines = [b"x^2 + y^2", b"x^2 \xb1 1", b"x\xdaltimo", "xکتاب".encode(), b"x\x01y\x02caf\xe9",
             b"LZIP", b"PAR1", b"Rar!", b"ARROW1", b"SQLite format 3", b"REDIS0010", b"SEENROOT",
             b"]", b"Q*M", b"Obj\x01ect", b"a\0b", "\0磁".encode() * 99 + b"!",
             b"\x1b[1mcaf\xe9\x1b[0m", "种子\x1f名".encode("gbk"), b"." * 256 + b"mustard and more"]
    for number, line in enumerate(lines):
        (tmp_path / str(number)).write_bytes((line + b"\n") * 99)
    assert seen("dedup", ":memory:", *map(str, range(len(lines)))).stdout == as_bytes(lines)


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
