"""SeenScheduler does what Scrapy's own scheduler does, and records only what is finished."""
import json
import subprocess
import threading
import time
from collections import Counter

import pytest
from crawls import CHOSEN, DEBIAN, OWN_SCHEDULER, command, create
from website import Reply, links, numbered, redirect

import seen
from support.process import ROOT, wait_until

pytestmark = [pytest.mark.scrapy, pytest.mark.unsanitized]

BUSY = Reply("", 503)


def sitemap(kind, tag, site, *pages):
    entries = "".join(f"<{tag}><loc>{site.url}{page}</loc></{tag}>" for page in pages)
    return Reply(f'<?xml version="1.0"?><{kind}>{entries}</{kind}>', 200,
                 {"Content-Type": "application/xml"})


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "crawl.seen")


def urls(crawl, state):
    return {json.loads(entry.payloads[0])["url"].rpartition("/")[2]: entry.reason
            for entry in crawl.list_entries(state=state)}


def test_requests_behave_as_under_scrapys_own_scheduler(spider, site, file):
    def observe(**settings):
        site.serve({"moved": redirect("target"), "moved-to-seen": redirect("meta"),
                    "kept-post": redirect("posted", 307), "flaky": [BUSY, Reply()],
                    "missing": Reply("", 404),
                    "robots.txt": Reply("User-agent: *\nDisallow: /forbidden")})
        site.visits.clear()
        run = spider("features", file, ROBOTSTXT_OBEY=1, DUPEFILTER_DEBUG=1, LOG_LEVEL="DEBUG",
                     **settings).end()
        return (sorted(run.items, key=str), run.log.count("Filtered duplicate request: <"),
                Counter((each.method, each.path, each.body, each.headers["X-Mine"],
                         each.headers["Cookie"] if each.path == "/meta" else None)
                        for each in site.visits),
                [run.stat(name) for name in ("dupefilter/filtered", "scheduler/enqueued",
                                             "scheduler/dequeued", "dropped/meta", "dropped/post")])

    ours = observe()
    assert ours == observe(SCHEDULER=OWN_SCHEDULER)
    assert len(ours[0]) == 14 and ours[1] == 3 and ours[3][3:] == [2, 1]
    with seen.open(file) as crawl:
        assert list(urls(crawl, None)) == ["forbidden"] == list(urls(crawl, "given_up"))


def test_higher_priorities_come_first(spider, site, file):
    priorities = [3, 2**40, -1, 0, 7, -2**40, 1, 5]
    spider("priorities", file, priorities=priorities, CONCURRENT_REQUESTS=1).end()
    assert [int(visit.path[1:]) for visit in site.visits[1:]] == sorted(priorities, reverse=True)


def test_the_requests_of_a_crawl_spider_can_be_stored(spider, site):
    site.serve({"": links("a"), "a": links("b", "a")})
    run = spider("rules", ":memory:").end()
    assert run.items == [{"text": "a"}, {"text": "b"}] and not run.stat("scheduler/unserializable")


def test_start_pages_are_fetched_on_each_run_and_their_links_once(spider, site, file):
    site.serve({"a": links("b", "c"), "b": redirect("target"), "target": links("d")})
    for _ in range(2):
        spider("seeds", file).end()
    assert site.fetched() == {"a": 2, "target": 2, "c": 1, "d": 1, "once": 1}


def test_sitemaps_are_fetched_on_each_run(spider, site, file):
    for pages in (["a"], ["a", "b"]):
        site.serve({"robots.txt": Reply(f"Sitemap: {site.url}index"),
                    "index": sitemap("sitemapindex", "sitemap", site, "part", "index"),
                    "part": sitemap("urlset", "url", site, *pages)})
        spider("maps", file).end()
    assert site.fetched() == {"robots.txt": 2, "index": 2, "part": 2, "a": 1, "b": 1}


def test_a_sitemap_is_known_by_its_name_in_any_spider(spider, site, file):
    site.serve({"": links("news-sitemap.xml", "page.xml"), "news-sitemap.xml": redirect("map")})
    for _ in range(2):
        spider("links", file).end()
    assert site.fetched() == {"": 2, "map": 2, "page.xml": 1}


def test_a_page_that_fails_is_tried_again(spider, site, file):
    failures = {"busy": [BUSY] * 3, "cut": [None] * 6, "callback": [Reply("bad page")],
                "pipeline": [Reply("bad item")]}
    site.serve({"": [BUSY] * 3 + [links(*failures, "missing", "pay")], "pay": BUSY,
                "missing": Reply("", 404),
                **{page: [*replies, links(f"after-{page}")] for page, replies in failures.items()}})
    with create(file) as crawl:
        run = spider("links", file).end()
        assert urls(crawl, None) == urls(crawl, "given_up") == {"pay": "HTTP 503"}
    assert all(site.fetched()[f"after-{page}"] == 1 for page in failures)
    assert site.fetched(404) == {"missing": 1} and site.fetched(503)["pay"] == 1
    assert run.stat("seen/failed") >= 5 and run.stat("seen/given_up") == 1


def test_a_page_that_was_given_up_is_tried_once_by_a_later_run_that_links_to_it(spider, site, file):
    site.serve({"": links("private", "huge"), "private": links("pay", "a"), "a": links("pay"),
                "pay": Reply("", 503), "huge": Reply("x" * 2000),
                "robots.txt": Reply("User-agent: *\nDisallow: /private")})
    assert "Pages given up: 2" in spider("links", file, ROBOTSTXT_OBEY=1,
                                         DOWNLOAD_MAXSIZE=1000).end().log
    spider("links", file).end()
    assert site.fetched()["private"] == site.fetched(503)["pay"] == 1
    assert site.fetched()["huge"] == 2


def test_a_later_attempt_does_not_come_from_the_cache(spider, site, file, tmp_path):
    site.serve({"": links("a"), "a": [BUSY, Reply()]})
    create(file).close()
    spider("links", file, HTTPCACHE_ENABLED=1, HTTPCACHE_DIR=str(tmp_path / "cache")).end()
    assert site.fetched()["a"] == 1


def test_a_page_is_not_recorded_unless_its_items_are_in_the_feed(spider, site, file, tmp_path):
    site.serve({"": links("a"), "a": [Reply("odd item"), Reply()]})
    create(file).close()
    (tmp_path / "plain").touch()
    feeds = [{str(tmp_path / "plain" / "items.jl"): {"format": "jl"}}]
    if CHOSEN != DEBIAN:  # new projects have this mode, which Debian's Scrapy lacks
        feeds.append({str(tmp_path / "plain"): {"format": "jl", "mode": "create"}})
    for feed in feeds:
        assert "seen failed: a feed" in spider("links", file, FEEDS=feed).end("seen_failed").log
    assert "turned the feeds off" in spider(
        "links", file, FEEDS={str(tmp_path / "out"): {"format": "typo"}}).refusal()
    assert site.fetched()["a"] == 0
    assert [item["page"] for item in spider("links", file).end().items] == ["", "a"]


def test_each_run_logs_in_before_it_takes_from_the_frontier(spider, site, file):
    def answer(path):
        if path == "/enter":
            time.sleep(0.3)
            sessions.append(len(site.visits))
            return Reply("", 302, {"Location": "/0", "Set-Cookie": "session=1"})
        if path == "/60" and len(sessions) == 2 and not site.fetched(302)["60"]:
            return redirect("form?next=60")  # as when a session has expired
        return Reply() if path.startswith("/form") else numbered(100)(path)

    site.answer, sessions = answer, []
    create(file).close()
    spider("login", file, CLOSESPIDER_PAGECOUNT=10).end("closespider_pagecount")
    spider("login", file).end()
    pages = [visit for visit in site.visits if visit.path[1:].isdigit()]
    assert {visit.headers["Cookie"] for visit in pages} == {"session=1"} and len(sessions) == 2
    assert site.fetched(302)["60"] == site.fetched()["60"] == 1
    site.serve({"enter": BUSY})
    assert "the login failed (HTTP 503)" in spider("login", file).end("seen_failed").log
    site.serve({"form": BUSY})
    assert "a start page failed before the login" in spider("login", file).end("seen_failed").log


def test_the_target_of_a_start_page_is_tried_again(spider, site, file):
    site.serve({"a": redirect("home"), "home": [BUSY] * 3 + [links("last")]})
    spider("seeds", file).end()
    assert site.fetched()["last"] == 1


def test_unfiltered_requests_of_two_runs_differ_by_their_meta(spider, site, file):
    site.serve({"": [Reply("a b c d"), Reply("e f")]})
    runs = [spider("jobs", file, CLOSESPIDER_PAGECOUNT=2, CONCURRENT_REQUESTS=1)
            .end("closespider_pagecount"), spider("jobs", file).end()]
    assert sorted(item["job"] for run in runs for item in run.items) == list("abcdef")


def test_commands_that_try_a_spider_out_leave_the_frontier_alone(site, file):
    with create(file) as crawl:
        crawl.offer("waiting", json.dumps({"spider": "links", "url": site.url + "waiting"}))
        for words in (["fetch"], ["parse", "-c", "parse", "-a", f"site={site.url}"]):
            command(*words, "--spider", "links", "-s", f"SEEN_ADDRESS={file}", site.url + words[0])
        assert crawl.queue_info().waiting == 1 and crawl.info().items == 0
    assert site.fetched() == {"fetch": 1, "parse": 1}


def test_a_page_that_keeps_failing_is_left_to_a_later_run(spider, site, file):
    site.serve({"": links("dead"), "dead": BUSY})
    with create(file) as crawl:
        crawl.set_queue_policy(backoff=0.1)
        assert "left for a later run: 1, of which 1" in spider("links", file).end().log
        assert urls(crawl, None) == {"dead": "HTTP 503"}
        wait_until(lambda: crawl.queue_info().waiting)
    site.serve({})
    spider("links", file).end()
    assert site.fetched() == {"": 2, "dead": 1}


def test_unfiltered_links_of_pages_that_keep_failing_do_not_multiply(spider, site, file):
    site.serve({"": links(1), **{str(n): Reply("bad item" + links(n + 1).body) for n in (1, 2, 3)}})
    with create(file) as crawl:
        crawl.set_queue_policy(backoff=0.1)
        spider("unfiltered", file).end()
        assert len(crawl.list_entries()) == 3
    assert site.fetched()["4"] <= site.fetched()["3"] < 10


def test_a_page_whose_callback_closes_the_spider_is_not_recorded(spider, site, file):
    site.serve({"": links("a"), "a": [Reply("banned"), links("b")]})
    create(file).close()
    spider("links", file).end("banned")
    spider("links", file).end()
    assert site.fetched() == {"": 2, "a": 2, "b": 1}


def test_a_request_that_cannot_be_stored_keeps_its_parent_unfinished(spider, site, file):
    site.serve({"": links("parent"), "parent": links("memory-1", "memory-2", "memory-1"),
                "memory-1": links("memory-3"), "memory-3": [Reply("banned"), links("last")]})
    create(file).close()
    log = spider("unstorable", file).end("banned").log
    assert log.count("cannot be stored, because") == 1
    spider("unstorable", file).end()
    assert site.fetched() - Counter(["memory-2"] * 2) == {
        "": 2, "parent": 2, "memory-1": 2, "memory-3": 2, "last": 1}
    site.visits.clear()
    site.serve({"": links("parent", "memory-1", "memory-2", "memory-3")})
    assert "from elsewhere" not in spider("unstorable", file).end().log
    assert site.fetched() == {"": 1}


def test_a_value_that_several_links_share_is_said_to_be_copied(spider, site, file):
    site.serve({"": links("a", "b", "c")})
    assert spider("sharing", file).end().log.count("carry the same 'item'. Each gets a copy") == 1


@pytest.mark.parametrize("store, held, said", [
    ("file", "/slow", "1 held by other spiders"), ("cluster", "/slow", "1 held by other spiders"),
    ("file", "/", "1 that are not due yet")])
def test_a_spider_waits_for_the_page_that_another_holds(spider, site, address, held, said):
    """Only the spider that waits can finish the crawl, since the other stops after that page."""
    def answer(path):
        if path == held:
            is_held.set()
            may_go_on.wait(100)
        return {"/": links("slow"), "/slow": links("last")}.get(path, Reply())

    create(address).close()
    site.answer, is_held, may_go_on = answer, threading.Event(), threading.Event()
    holder = spider("links", address)
    assert is_held.wait(100)
    waiter = spider("links", address, starts="none")
    wait_until(lambda: said in waiter.log)
    holder.process.terminate()
    wait_until(lambda: "Closing spider" in holder.log)
    may_go_on.set()
    holder.end("shutdown")
    assert waiter.end().items[-1]["page"] == "last"


def test_a_spider_keeps_waiting_if_told_to(spider, site, file):
    waiting = spider("links", file, SEEN_KEEP_WAITING=1)
    wait_until(lambda: site.visits)
    with seen.open(file) as crawl:
        wait_until(lambda: crawl.list_entries() == [])
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.process.wait(1)
        crawl.offer("any key", json.dumps({"spider": "links", "url": site.url + "late"}))
        wait_until(lambda: "any key" in crawl)
    waiting.process.terminate()
    assert waiting.end("shutdown").items[-1]["page"] == "late"


def test_a_new_file_gets_the_policy_of_a_crawl_but_for_what_its_owner_has_set(spider, file):
    spider("links", file).end()
    with seen.open(file) as crawl, create(file + "2") as prepared:
        spider("links", file + "2").end()
        assert crawl.info().mirrored
        assert crawl.queue_policy() == seen.QueuePolicy("oldest", float("inf"), 20, 10, 60)
        assert prepared.queue_policy() == seen.QueuePolicy("oldest", float("inf"), 20, 0.02, 60)


def test_spiders_of_different_names_need_filters_of_their_own(spider, site, file, tmp_path):
    site.answer = numbered(100)
    spider("links", file, CLOSESPIDER_PAGECOUNT=1).end("closespider_pagecount")
    assert "by putting %(name)s in SEEN_ADDRESS" in spider("other", file).end("seen_failed").log
    with seen.open(file) as crawl:
        assert crawl.queue_info().failed == crawl.queue_info().running == 0
    spider("other", str(tmp_path / "%(name)s.seen"), CLOSESPIDER_PAGECOUNT=1).process.wait()
    assert (tmp_path / "other.seen").exists()


def test_a_payload_that_cannot_be_read_stays_in_the_queue(spider, site, file):
    with create(file) as crawl:
        crawl.set_queue_policy(attempts=1)
        crawl.offer("renamed", json.dumps({"spider": "links", "url": site.url, "callback": "old"}))
        assert "A stored request cannot be read" in spider("links", file).end().log
        assert urls(crawl, "given_up") == {"": "ValueError: the spider has no method 'old'"}


def test_the_credentials_that_middlewares_add_are_not_stored(spider, site, file):
    site.serve({"": Reply(links("moved").body, 200, {"Set-Cookie": "secret=1"}),
                "moved": redirect("target"), "target": Reply("banned")})
    spider("links", file, http_user="user", http_pass="secret",
           http_auth_domain=site.url.split("/")[2]).end("banned")
    assert site.visits[-1].headers["Authorization"] and site.visits[-1].headers["Cookie"]
    with seen.open(file) as crawl:
        entry, = crawl.list_entries()
    assert not {"Authorization", "Cookie"} & json.loads(entry.payloads[0])["headers"].keys()


@pytest.mark.parametrize("settings, cause", [
    ({"SEEN_ADDRESS": ""}, "set SEEN_ADDRESS"),
    ({"SEEN_OLD_FINGERPRINTS": "typo"}, "SEEN_OLD_FINGERPRINTS takes"),
    ({"SEEN_OPTIONS": {"on_error": "seen"}}, "remove on_error"),
    ({}, "To start a new crawl, run: seen create")])
def test_wrong_settings_keep_the_crawl_from_starting(spider, site, server, name, settings, cause):
    assert cause in spider("links", server.url(name), **settings).refusal()
    assert site.visits == []


def test_the_example_goes_on_where_it_was_stopped(spider, site, file):
    site.answer = lambda path: Reply("", 404) if path == "/robots.txt" else numbered(300)(path)
    example = ROOT / "examples" / "scrapy" / "links_spider.py"
    first = spider(example, file, CLOSESPIDER_PAGECOUNT=40).end("closespider_pagecount")
    second = spider(example, file).end()
    assert site.fetched() == {"": 2, **{str(page): 1 for page in range(300)}}
    assert len(first.items) + len(second.items) == 302 and len(first.items) < 100
