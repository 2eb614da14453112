"""The C worker in examples/, run as its opening comment says."""
import hashlib

import pytest

from support.process import BUILD, ROOT, run, start

WORKER = BUILD / "examples" / "worker"
SAMPLE = ROOT / "examples" / "infohashes.txt"


def infohashes(count):
    """The sample is the first 40 of these, repeated and in mixed spellings."""
    return [hashlib.sha1(b"sample torrent %d" % i).hexdigest() for i in range(count)]


def fetches(hashes):
    return sorted(f"fetch {infohash}" for infohash in hashes)


@pytest.fixture
def crawl(seen, address):
    seen("create", address, "--type", "infohash", "--capacity", "1M")
    return address


def test_workers_fetch_each_torrent_of_the_sample_once(crawl):
    workers = []
    for _ in range(3):
        with SAMPLE.open() as sample:
            workers.append(start([WORKER, crawl], stdin=sample, text=True))
    output, errors = zip(*(worker.communicate() for worker in workers))
    assert [worker.returncode for worker in workers] == [0, 0, 0], errors
    assert not any(errors)
    assert sorted("".join(output).splitlines()) == fetches(infohashes(40))


@pytest.mark.parametrize("store", ["file"])
def test_worker_goes_on_past_a_bad_line_and_a_full_batch(crawl):
    hashes = infohashes(2500)
    result = run([WORKER, crawl], input=["nonsense", *hashes, *hashes])
    assert sorted(result.lines) == fetches(hashes)
    assert "not an infohash" in result.err


@pytest.mark.parametrize("store", ["file"])
def test_a_failed_fetch_is_not_recorded_and_cools_down(seen, crawl):
    with open("/dev/full", "w") as full:
        run([WORKER, crawl], input=infohashes(3), stdout=full)
    seen("check", crawl, input=infohashes(3), status=1)
    assert run([WORKER, crawl], input=infohashes(4)).lines == fetches(
        infohashes(4)[3:])
    assert seen("check", crawl, input=infohashes(4)).lines == infohashes(4)[3:]


def test_worker_stops_where_there_is_no_filter(tmp_path):
    missing = tmp_path / "missing.seen"
    result = run([WORKER, missing], input=SAMPLE.read_bytes(), status=1)
    assert result.out == ""
    assert "missing.seen" in result.err
    assert not missing.exists()
