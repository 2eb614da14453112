"""SeenScheduler loses no page when a spider is stopped or killed, or a server fails."""
import json
import signal
import threading

import pytest
from crawls import CHOSEN, DEBIAN, create
from website import Reply, links, numbered

from support.process import wait_until

pytestmark = pytest.mark.scrapy


def in_flight(crawl):
    return {json.loads(entry.payloads[0])["url"].rpartition("/")[2]
            for entry in crawl.list_entries(state="running")}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("pages, python", [
    pytest.param(800, CHOSEN, id="small", marks=pytest.mark.unsanitized),
    pytest.param(10_000, CHOSEN, id="large", marks=[pytest.mark.large, pytest.mark.unsanitized]),
    pytest.param(10_000, DEBIAN, id="debian", marks=[pytest.mark.large, pytest.mark.unsanitized])])
def test_three_spiders_fetch_every_page_through_four_faults(spider, site, fleet, pages, python):
    server = fleet.server("appendonly yes")
    address = server.url("crawl")
    is_open, is_busy, allowed = threading.Event(), threading.Event(), [0]

    def answer(path):
        """Holds the spiders at each fault, so that none can finish the crawl before it."""
        if len(site.visits) >= allowed[0]:
            is_open.clear()
            is_open.wait(100)
        return Reply("", 503) if is_busy.is_set() else numbered(pages)(path)

    def crawl_on(count):
        allowed[0] = len(site.visits) + count
        wait_until(lambda: is_open.set() or len(site.visits) >= allowed[0], timeout=200)

    def begin():
        return spider("links", address, python=python)

    def wait_for_their_start(runs):
        """A spider waits out an outage only once it has opened the filter."""
        wait_until(lambda: all("pages in its history" in run.log for run in runs), timeout=100)

    site.answer = answer
    with create(address, mirrored=True) as crawl:
        crawl.set_queue_policy(backoff=0.5, lease=5)
        runs = [begin() for _ in range(3)]
        wait_for_their_start(runs)
        crawl_on(pages // 8)
        runs[0].process.send_signal(signal.SIGINT)
        wait_until(lambda: "Closing spider" in runs[0].log)
        runs.append(begin())
        crawl_on(pages // 8)
        runs[1].process.kill()
        runs[1].process.wait()
        may_repeat = in_flight(crawl)
        runs.append(begin())
        crawl_on(pages // 8)
        wait_for_their_start(runs)
        may_repeat |= in_flight(crawl)  # a lease may run out while Redis is away
        server.kill()
        allowed[0] = float("inf")
        is_open.set()
        wait_until(lambda: "waiting up to 120 s" in runs[2].log, timeout=100)
        is_busy.set()
        server.start()
        wait_until(lambda: crawl.queue_info().failed >= 20, timeout=100)
        is_busy.clear()
        runs[0].end("shutdown")
        for run in runs[2:]:
            run.end(timeout=400)
        assert crawl.list_entries() == []
    fetched = site.fetched()
    assert fetched.pop("") <= len(runs) + 1 and set(fetched) == set(map(str, range(pages)))
    assert {page for page, count in fetched.items() if count > 1} <= may_repeat
    assert len(may_repeat) < pages / 2 and max(fetched.values()) <= 3
    assert {item["page"] for run in runs for item in run.items} == {"", *fetched}
    print(f"{sum(fetched.values()) - pages} pages were fetched twice")


@pytest.mark.threaded
def test_a_restart_from_an_old_snapshot_loses_no_page(spider, site, fleet):
    server = fleet.server()

    def answer(path):
        if path == "/5":
            server.call("SAVE")
        elif path == "/60" and not is_killed.is_set():
            server.kill()
            is_killed.set()
        return numbered(200)(path)

    site.answer, is_killed = answer, threading.Event()
    with create(server.url("crawl"), mirrored=True) as crawl:
        crawl.set_queue_policy(lease=2)
    run = spider("links", server.url("crawl"))
    assert is_killed.wait(100)
    server.start()
    assert "rolled back" in run.end().log
    assert set(site.fetched()) == {"", *map(str, range(200))}


@pytest.mark.unsanitized
def test_the_event_loop_runs_and_a_stop_is_heard_while_the_store_is_away(spider, site, fleet):
    server = fleet.server()
    address = server.url("crawl")
    with create(address) as crawl:
        crawl.set_queue_policy(lease=1)
    site.answer = lambda path: server.freeze() or links("a")
    run = spider("ticking", address, SEEN_OPTIONS={"timeout": 0.5})
    wait_until(lambda: run.log.partition("waiting up to 120 s")[2].count("tick\n") >= 10)
    run.process.send_signal(signal.SIGINT)
    assert "seen failed: " in run.end("shutdown", timeout=60).log
    server.thaw()
    site.serve({"": links("a")})
    spider("ticking", address).end()
    assert site.fetched()["a"] == 1


@pytest.mark.unsanitized
def test_a_second_interrupt_puts_the_pages_back_with_no_attempt_counted(spider, site, tmp_path):
    def answer(path):
        if path == "/pay":
            is_asked.set()
            may_answer.wait(100)
        return links("pay")

    site.answer, is_asked, may_answer = answer, threading.Event(), threading.Event()
    with create(str(tmp_path / "crawl.seen")) as crawl:
        run = spider("links", str(tmp_path / "crawl.seen"))
        assert is_asked.wait(100)
        run.process.send_signal(signal.SIGINT)
        wait_until(lambda: "Closing spider" in run.log)
        run.process.send_signal(signal.SIGINT)
        run.process.wait(100)
        may_answer.set()
        assert [(entry.state, entry.attempts) for entry in crawl.list_entries()] == [("waiting", 0)]


@pytest.mark.parametrize("fault, cause", [("drop", "gone|lost|dropped"), ("fill", "memory")])
def test_a_store_that_fails_closes_the_spider(spider, site, fleet, command, fault, cause):
    server = fleet.server()
    address = server.url("crawl")

    def answer(path):
        if path == "/a" and fault == "drop":
            command("drop", "--yes", address)
        elif path == "/a":
            server.call("CONFIG", "SET", "maxmemory", 1)
        return links("a", "b") if path == "/a" else links("a")

    create(address).close()
    site.answer = answer
    failure, = [line for line in spider("links", address).end("seen_failed").log.splitlines()
                if "seen failed: " in line]
    assert any(word in failure for word in cause.split("|")) and "b" not in site.fetched()
    if fault == "fill":
        server.call("CONFIG", "SET", "maxmemory", 0)
        site.serve({"a": links("b")})
        spider("links", address).end()
        assert site.fetched()["b"] == 1
