"""claim and release."""
import pytest

from support.command import EXACT, QUICK, finish, hashes, read_until, saved, send
from support.process import wait_until


def claim(seen, address, lines, *options):
    return "".join(seen("claim", address, *options, input=[*lines]).lines)


def test_claim_confirm_and_release(seen, address):
    seen("add", address, "--create", input="a\n")
    assert claim(seen, address, "abcdb", "--owner", "one") == "bcd"
    assert claim(seen, address, "abcde", "--owner", "two") == "e"
    assert seen("check", address, input=[*"abcde"]).lines == ["a"]
    seen("add", address, input="b\n")
    result = seen("release", address, "--owner", "one", "--stats",
                  input=[*"ce"])
    assert "1 released, 1 not held" in result.err and not result.out
    assert "left 1 line that 'one' does not hold" in result.err
    assert claim(seen, address, "abcde") == "c"


def test_a_cooldown_keeps_a_line_from_everyone(seen, address):
    claim(seen, address, "ab", "--create", "--owner", "one")
    for line, cooldown in (("a", "1h"), ("b", "50ms")):
        seen("release", address, "--owner", "one", "--cooldown", cooldown,
             input=[line])
    assert wait_until(lambda: claim(seen, address, "ab")) == "b"
    assert claim(seen, address, "ab", "--owner", "one") == ""


def test_only_the_holder_sets_when_a_lease_runs_out(seen, address):
    claim(seen, address, "ab", "--create", "--owner", "one")
    assert claim(seen, address, "a", "--owner", "one", "--lease", "50ms") == "a"
    assert wait_until(
        lambda: claim(seen, address, "ab", "--owner", "two")) == "a"
    seen("release", address, "--owner", "one", input="a\n")
    assert claim(seen, address, "a", "--owner", "one") == ""


def test_with_no_owner_repeats_do_not_keep_a_lease_alive(seen, tmp_path):
    printed = tmp_path / "printed"
    with printed.open("w") as output:
        child = seen.start("claim", "f", "--lease", "200ms", stdout=output)

    def offered_again():
        send(child, "popular")
        return printed.read_text().count("popular") > 1
    wait_until(offered_again, timeout=10)
    assert finish(child)[0] == 0


def test_bad_lines_and_spellings(seen):
    first, second = hashes(2)
    result = seen("claim", "f", "--type", "infohash", "--stats", status=3,
                  input=[first, "nonsense", first.upper(), second])
    assert result.lines == [first, second]
    assert "stdin:2: " in result.err
    assert "2 claimed, 0 seen before, 1 held already, 1 rejected" in result.err


def test_release_creates_nothing(seen, tmp_path):
    seen("release", "f", "--owner", "one", input="a\n", status=4)
    assert not list(tmp_path.iterdir())


@pytest.mark.threaded
@pytest.mark.parametrize("owner", [(), ("--owner", "one")])
def test_a_claim_whose_reply_is_lost_is_not_dropped(seen, proxy, name, owner):
    seen("create", proxy.url(name), *EXACT)
    child = seen.start("claim", proxy.url(name), *owner, *QUICK,
                       "--retry-for", "1m")
    send(child, "first")
    read_until(child.stdout, "first\n")
    proxy.cut("after", on="SET", stay_down=True)
    send(child, "second")
    read_until(child.stderr, "waiting up to")
    proxy.heal()
    _, printed, error = finish(child)
    assert printed + saved(error) == ["second"]
