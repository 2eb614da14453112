"""Histories from elsewhere, recrawls and SeenDupeFilter, with the manual's settings."""
import time
from collections import namedtuple

import pytest
from crawls import CHOSEN, DEBIAN, OWN_SCHEDULER, create
from scrapy import Request
from scrapy.utils.request import fingerprint
from website import Reply, links, numbered

import seen
import seen.scrapy
from seen.scrapy._history import OLD_FINGERPRINTS, old_spellings
from support import pages
from support.process import DATA, wait_until
from support.shell import Shell, localise

pytestmark = [pytest.mark.scrapy, pytest.mark.unsanitized]

Vector = namedtuple("Vector", "method url body before_0_8 since_0_8 bits")
VECTORS = [Vector(*line.split("\t")) for line in
           (DATA / "scrapy-vectors.tsv").read_text(encoding="utf-8").splitlines()[1:]]
DUPEFILTER = {"SCHEDULER": OWN_SCHEDULER, "DUPEFILTER_CLASS": "seen.scrapy.SeenDupeFilter"}


@pytest.fixture
def site(site):
    site.serve({"": links("a", "b", "c")})
    return site


@pytest.fixture
def shell(tmp_path, fleet):
    return Shell(tmp_path, fleet.server())


def settings(shell, page, opening):
    names = {}
    exec(localise(pages.block(page, opening), shell.server.endpoint, 0), {}, names)
    return names.pop("SEEN_ADDRESS"), names


def spelled(site, page, name):
    request = Request(site.url + page)
    return old_spellings(request, fingerprint(request), [name])[0]


def test_the_spellings_are_those_that_the_others_store():
    for vector in VECTORS:
        request = Request(vector.url, method=vector.method, body=vector.body)
        assert old_spellings(request, b"\xab", OLD_FINGERPRINTS) == [
            "ab", vector.before_0_8, vector.since_0_8]


def test_a_history_from_scrapy_redis_counts_with_no_setting(spider, site, shell):
    shell.server.call("SADD", "myspider:dupefilter", spelled(site, "a", "scrapy-redis-0.7"),
                      spelled(site, "b", "scrapy-redis-0.8"))
    shell(pages.block("docs/migration.md", "seen create 'redis://host#myspider"))
    address = shell.server.url("myspider")
    assert spider("links", address).end().stat("dupefilter/filtered") == 2
    with seen.open(address) as crawl:  # the filter now has fewer items than its queue has done
        assert seen.scrapy.forget(crawl, [site.url + "b", Request(site.url + "c"), "data:,"]) == 2
        crawl.offer_many(map(str, range(5)))
        crawl.forget_many([task.done() and task.item for task in crawl.take(5)])
    spider("links", address).end()
    assert site.fetched() == {"": 2, "b": 1, "c": 2}


def test_only_a_filter_with_such_a_history_looks_it_up(spider, site, tmp_path):
    file, said = str(tmp_path / "crawl.seen"), "also looked up as"
    assert said not in spider("links", file).end().log + spider("links", file).end().log
    site.serve({"": links("d", "e", "f")})
    with seen.open(file) as crawl:
        crawl.add_many([spelled(site, "d", "scrapy"), fingerprint(Request(site.url + "e"))])
    assert f"{said} scrapy\n" in spider("links", file, SEEN_OLD_FINGERPRINTS="scrapy").end().log
    assert set(site.fetched()) == {"", "a", "b", "c", "f"}


def test_a_history_from_scrapy_redis_bloomfilter_counts(spider, site, shell, command):
    address, others = settings(shell, "docs/migration.md", "SEEN_ADDRESS")
    for bit in VECTORS[0].bits.split(","):
        shell.server.call("SETBIT", "myspider:bloomfilter", bit, 1)
    old = others["SEEN_OPTIONS"]["fallback"]
    assert command("check", old, input=[VECTORS[0].since_0_8]).lines == [VECTORS[0].since_0_8]
    command("add", old, input=[spelled(site, "a", "scrapy-redis-0.8")])
    command("create", address)
    spider("links", address, **others).end()
    assert set(site.fetched()) == {"", "b", "c"}


def test_the_manual_shares_a_crawl_through_redis(spider, site, shell):
    shell(pages.block("docs/scrapy.md", "seen create 'redis://host#myspider"))
    address, _ = settings(shell, "docs/scrapy.md", "SEEN_ADDRESS")
    for run in [spider("links", address) for _ in range(2)]:
        run.end()
    assert [site.fetched()[page] for page in "abc"] == [1, 1, 1]


def test_the_manual_steers_a_file_and_forgets_pages(spider, site, shell, tmp_path):
    def local(opening):
        return pages.block("docs/scrapy.md", opening).replace("myspider", f"{tmp_path}/links")

    address, others = settings(shell, "docs/scrapy.md", "SCHEDULER")
    site.serve({"": links("news", "other", "pay"), "news": links("news/today"),
                "pay": [Reply("", 503), Reply()]})
    spider("links", f"{tmp_path}/{address}", **others).end()
    shell(local("seen queue list"))
    exec(local("import seen").replace("https://example.org/", site.url), {})
    spider("links", f"{tmp_path}/{address}", **others).end()
    assert site.fetched() == {"": 2, "news": 2, "news/today": 2, "other": 1, "pay": 1}


def test_a_window_makes_pages_new_again(spider, site, shell):
    shell(pages.block("docs/scrapy.md", "seen create 'redis://host#news").replace("30d", "1s"))
    spider("links", shell.server.url("news")).end()
    time.sleep(1.5)
    spider("links", shell.server.url("news")).end()
    assert site.fetched() == {"": 2, "a": 2, "b": 2, "c": 2}


def test_the_duplicate_filter_alone_loses_no_page_to_a_kill(spider, site, tmp_path):
    def answer(path):
        if len(site.visits) == 40:
            first.process.kill()
        return numbered(100)(path)

    file = str(tmp_path / "crawl.seen")
    with create(file) as crawl:
        crawl.set_queue_policy(lease=1)
    site.answer = answer
    first = spider("links", file, **DUPEFILTER)
    wait_until(lambda: first.process.poll() is not None, timeout=100)
    second = spider("links", file, **DUPEFILTER, SEEN_OPTIONS={"create": True}).end()
    assert {item["page"] for item in first.items + second.items} == {"", *map(str, range(100))}


def test_the_duplicate_filter_refuses_where_it_would_lose_pages(spider, site, tmp_path, server):
    file = str(tmp_path / "crawl.seen")
    others = ["scrapy_project.OtherScheduler", *["scrapy_redis.scheduler.Scheduler"] * (
        CHOSEN != DEBIAN)]  # Debian has no Scrapy-Redis
    for other in others:
        assert 'set SCHEDULER = "seen.scrapy.SeenScheduler"' in spider(
            "links", file, **{**DUPEFILTER, "SCHEDULER": other},
            REDIS_URL=f"redis://{server.endpoint}").refusal()
    site.answer = numbered(100)
    job = str(tmp_path / "job")
    spider("links", file, SCHEDULER=OWN_SCHEDULER, JOBDIR=job,
           CLOSESPIDER_PAGECOUNT=5).end("closespider_pagecount")
    assert "JOBDIR has requests" in spider("links", file, **DUPEFILTER, JOBDIR=job).refusal()
