"""Files as people save them: encodings, line ends and untidy hash lists."""
import codecs
import random
import tarfile
import time

import pytest

from support.command import (EXACT, finish, hashes, read_until, saved, send,
                             wait_until_taken)
from support.process import as_bytes

WORDS = ["café", " padded ", "磁力链接", "clef 𝄞", "#not a comment", '"quoted"']
HASHES = ("--type", "infohash")
ENCODINGS = {"utf-8": b"", "utf-8-sig": b"", "utf-16-le": codecs.BOM_UTF16_LE,
             "utf-16-be": codecs.BOM_UTF16_BE, "utf-32": b""}


def save(lines, encoding="utf-8", end="\n", final=True):
    text = end.join(lines) + end * final
    return ENCODINGS[encoding] + text.encode(encoding)


def test_every_way_to_save_a_file_gives_the_same_items(seen, tmp_path):
    forms = [(encoding, end, final) for encoding in ENCODINGS
             for end in ("\n", "\r\n", "\r") for final in (True, False)]
    items = []
    for number, form in enumerate(forms):
        lines = [f"{word}{number}" for word in WORDS]
        (tmp_path / str(number)).write_bytes(save(lines, *form))
        items += lines
    files = map(str, range(len(forms)))
    assert seen("dedup", "f", *EXACT, *files).lines == items
    assert seen("check", "f", input=items).lines == items


@pytest.mark.parametrize("encoding, end", [
    ("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16-le", "\r\n"), ("utf-32", "\n")])
def test_a_line_sent_byte_by_byte_is_answered_once_whole(seen, encoding, end):
    child = seen.start("dedup", ":memory:")
    sent = 0
    for count, word in enumerate(WORDS[2:4], 1):
        data = save(WORDS[2:2 + count], encoding, end)
        for byte in data[sent:]:
            child.stdin.write(bytes([byte]))
            child.stdin.flush()
            wait_until_taken(child)
        sent = len(data)
        assert read_until(child.stdout, "\n") == word + end
    assert finish(child) == (0, [], "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_cr_lines_are_answered_once_whole_from_the_fourth_on(seen, encoding):
    child = seen.start("dedup", ":memory:")
    sent = 0
    for count, answered in ((4, WORDS[:4]), (5, WORDS[4:5])):
        data = save(WORDS[:count], encoding, "\r")
        for byte in data[sent:]:
            child.stdin.write(bytes([byte]))
            child.stdin.flush()
            wait_until_taken(child)
        sent = len(data)
        assert read_until(child.stdout, answered[-1] + "\n").splitlines() == answered
    assert finish(child) == (0, [], "")


@pytest.mark.parametrize("start", ["B", "BZh", "PK", "a"])
def test_a_line_that_starts_like_a_signature_does_not_wait(seen, start):
    child = seen.start("dedup", ":memory:")
    send(child, start)
    assert read_until(child.stdout, "\n") == start + "\n"
    assert seen("dedup", ":memory:", input=start).lines == [start]


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_long_untidy_files_across_reads_and_batches(seen, address, tmp_path):
    items = hashes(30000)
    untidy = ["info_hash"] + [
        line for item in items for line in (f' "{item}"', "", "# 𝄞")]
    (tmp_path / "a").write_bytes(save(untidy + ["bad"], "utf-16-le", "\r\n"))
    (tmp_path / "b").write_bytes(save(untidy + ["bad"], "utf-8-sig", "\r"))
    result = seen("dedup", "-q", "--create", "--bulk", *EXACT, *HASHES,
                  address, "a", "b", status=3)
    assert result.lines == items
    assert [line.split()[0] for line in result.err.splitlines()] == [
        "a:90002:", "b:90002:"]


def test_a_stray_cr_stays_in_its_item(seen):
    for data in (b"a\rb\nc\n\xef\xbb\xbfc\n\xff\n", b"1%\r2%\rdone\n"):
        assert seen("dedup", ":memory:", input=data).stdout == data


def feed_in_pieces(seen, pieces, *options, pause=0):
    child = seen.start("dedup", ":memory:", *options)
    for piece in pieces:
        child.stdin.write(piece)
        child.stdin.flush()
        wait_until_taken(child)
        time.sleep(pause)
    out, error = child.communicate(timeout=30)
    return child.returncode, out, error


@pytest.mark.parametrize("options", [(), ("--field", "1"), ("--field", "2", "--delimiter", ",")])
def test_keys_do_not_depend_on_how_reads_are_cut(seen, options):
    rng = random.Random(len(options))
    for _ in range(40):
        data = bytes(rng.choices(b'ab\r\r\n\n,;"', k=rng.randrange(2, 20)))
        cuts = sorted(rng.sample(range(1, len(data)), min(len(data) - 1, 4)))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None])]
        whole = feed_in_pieces(seen, [data], *options)
        if whole[0] != 4:
            assert feed_in_pieces(seen, pieces, *options)[:2] == whole[:2], pieces


@pytest.mark.parametrize("pause", [0, 1.3])
def test_a_crlf_that_is_cut_in_two_decides_nothing(seen, pause):
    status, out, _ = feed_in_pieces(seen, [b"x\r", b"\nc\rd\r\n"], pause=pause)
    assert (status, out.replace(b"\r\n", b"\n")) == (0, b"x\nc\rd\n")


def test_a_pause_after_a_cr_decides_nothing(seen):
    status, out, error = feed_in_pieces(seen, [b"a\r", b"b\nc\n"], pause=1.3)
    assert (status, out) == (0, b"a\rb\nc\n")
    assert error == seen("dedup", ":memory:", input=b"a\rb\nc\n").err.encode()


@pytest.mark.parametrize("data, printed", [(b"a\rb\rc\rd\ne\n", b"a\nb\nc\nd\ne\n"),
                                           (b"a\nb\rc\rd\r", b"a\nb\rc\rd\r\n"),
                                           (b"a\nb\rc\rd\re\r\n", b"a\nb\rc\rd\re\r\n"),
                                           (b"a\r\nb\rc\nd\re\n", b"a\r\nb\rc\nd\re\n"),
                                           (b"a\rb\n", b"a\rb\n")])
def test_mixed_line_ends_get_a_warning(seen, data, printed):
    result = seen("dedup", ":memory:", input=data)
    assert result.stdout == printed
    assert result.err.count("mixes CR and LF") == 1 and "-0" in result.err


@pytest.mark.parametrize("options, data", [
    (("--field", "k"), b'k\n"x\ry"\na\rb\rc\n'),
    (HASHES, f"{hashes(2)[0]}\n# more\r{hashes(2)[1]}\n".encode()),
    ((), b"a line\n" * 100_000 + b"b\rc\nd\n")], ids=["column", "comment", "far down"])
def test_cr_lines_below_lf_lines_never_pass_in_silence(seen, options, data):
    assert seen("add", "-q", "f", *options, input=data).err.count("mixes CR and LF") == 1


def test_cr_lines_on_a_live_pipe_get_their_warning_before_any_lf(seen):
    child = seen.start("dedup", ":memory:")
    for piece in (b"a\nb\r", b"c"):
        child.stdin.write(piece)
        child.stdin.flush()
        wait_until_taken(child)
    read_until(child.stderr, "mixes CR and LF")
    assert child.communicate(timeout=30)[0] == b"a\nb\rc\n"


@pytest.mark.parametrize("options, data", [(("-0",), b"a\nb\rc\0"),
                                           (("--field", "k"), b"k\r\r\na\r\r\nb\r\r\n")])
def test_a_cr_that_can_hide_no_line_gets_no_warning(seen, options, data):
    assert not seen("add", "-q", "f", *options, input=data).err


@pytest.mark.parametrize("data", [b'k,v\ra,"x\ny\nz"\rb,1\r', b'k,"v\nw"\ra,1\rb,1\r',
                                  b'k,"v\r\r\rw"\na,1\nb,1\n'])
def test_line_ends_in_a_quoted_cell_decide_nothing(seen, data):
    assert not seen("add", "-q", "f", "--field", "k", input=data).err
    assert seen("check", "f", input=["a", "b", "y"]).lines == ["a", "b"]


def test_a_cr_file_may_close_with_an_lf(seen):
    for last in ("\n", "\r\n"):
        data = save(WORDS * 2, end="\r", final=False) + last.encode()
        assert seen("dedup", ":memory:", input=data).lines == WORDS


def test_an_untidy_hash_list_is_printed_clean(seen):
    items = hashes(7)
    magnet = f"magnet:?dn=No #1&amp;xt=urn:btih:{items[6]}"
    result = seen("dedup", ":memory:", *HASHES, input=[
        "# from the tracker", "", "Hash", "----", items[0], "#" + "x" * 39,
        f"  {items[1]}\t", f"'{items[2]}',", f"“{items[3]}”\u00a0", " \t",
        f"{items[4]}  # a film", f"\ufeff{items[5]}", f'"{magnet}"', items[6]])
    assert (result.lines, result.err) == (items[:6] + [magnet], "")


@pytest.mark.parametrize("line, cause", [
    (hashes(1)[0][:39], "wrong length"),
    (f'"{hashes(1)[0][:20]}"', "wrong length"),
    ("magnet:?dn=hash", "no xt="),
    (f"{hashes(1)[0]},film", "use --field"),
    (f"{hashes(1)[0]} 10.0.0.1:6881", "--delimiter ' '")])
def test_a_bad_first_line_is_not_taken_for_a_header(seen, line, cause):
    error = seen("add", ":memory:", *HASHES, input=[line], status=3).err
    assert error.startswith("stdin:1: ") and cause in error


@pytest.mark.parametrize("data, advice", [
    (b"\x04\x22\x4d\x18\x64", "lz4; use: lz4cat FILE | seen"), (b"PK\3\4\x14", "unzip -p"),
    (tarfile.TarInfo("list.txt").tobuf(), "tar -xOf"),
    ("line\n".encode("utf-16-le"), "iconv -f UTF-16LE"),
    ("1\r\n2\r\n".encode("utf-16-le"), "iconv -f UTF-16LE"),
    ("\nline\n".encode("utf-16-be"), "iconv -f UTF-16BE")], ids=range(6))
def test_what_is_not_text_is_named(seen, tmp_path, data, advice):
    (tmp_path / "good").write_text("a\n")
    (tmp_path / "packed").write_bytes(data)
    assert advice in seen("add", "f", "good", "packed", status=4).err
    assert not (tmp_path / "f").exists()
    result = seen("dedup", ":memory:", input=data, status=4)
    assert advice in result.err and not result.out


@pytest.mark.parametrize("tail", [b"b", b"\0\xd8b\0\n\0"])
def test_broken_utf16_stops_after_the_sound_lines(seen, tail):
    result = seen("dedup", ":memory:", status=4,
                  input=save(["a", "b"], "utf-16-le", final=False) + tail)
    assert result.lines == ["a"]
    assert "not valid UTF-16LE from byte 8" in result.err


def test_nul_separated_items_are_kept_byte_for_byte(seen):
    items = [b"\xff\xfea", b"a\r", b"a", b"a\nb\r\n", b"", b"\xef\xbb\xbfa"]
    data = b"\0".join(items)
    assert seen("dedup", "-0", ":memory:",
                input=data + b"\0" + data).stdout == data + b"\0"


def test_trim_leaves_blanks_out_of_the_key(seen):
    lines = [" a b\t", "a b", "\u00a0a b\u3000", "a  b", '"a b"']
    assert seen("dedup", "f", "--trim", input=lines).lines == [" a b\t", "a  b", '"a b"']
    assert seen("check", "f", input=lines[:2]).lines == ["a b"]
    assert seen("check", "f", "--trim", "--field", "1", input=['" a b ",1']).lines == ['" a b ",1']


def test_run_gives_its_jobs_clean_items(seen):
    items = hashes(2)
    data = save(["hash", f'"{items[0]}"', "", items[1]], "utf-16-le", "\r")
    assert seen("run", ":memory:", *HASHES, "--", "echo",
                input=data).lines == items


def test_saved_lines_are_read_back_as_they_were(seen, tmp_path):
    items = [b"\xff\xfea", b"b"]
    with open("/dev/full", "wb") as full:
        seen("dedup", "f", input=codecs.BOM_UTF8 + as_bytes(items),
             stdout=full, status=4)
    rescued, = tmp_path.glob("seen-undelivered-*")
    assert seen("check", "f", rescued).stdout == as_bytes(items)


def test_lines_that_are_surely_not_recorded_are_saved_as_such(seen, fleet):
    server = fleet.server()
    child = seen.start("dedup", server.url(), "--create")
    send(child, "first")
    read_until(child.stdout, "first\n")
    server.call("FLUSHALL")
    send(child, "a", "b")
    status, _, error = finish(child)
    assert (status, saved(error, "skipped")) == (4, ["a", "b"])
    assert "not recorded (feed them again)" in error
    assert "unknown" not in error
