"""A Scrapy project in one module: its settings, and the spiders that the tests run."""
import dataclasses
import datetime
import json

import scrapy
from scrapy import Request, signals
from scrapy.core.scheduler import Scheduler
from scrapy.exceptions import CloseSpider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

SCHEDULER = "seen.scrapy.SeenScheduler"
SPIDER_MODULES = [__name__]
ITEM_PIPELINES = {f"{__name__}.Pipeline": 1}
LOG_LEVEL = "INFO"
HTTPPROXY_ENABLED = TELNETCONSOLE_ENABLED = False
if scrapy.version_info < (2, 12):
    REQUEST_FINGERPRINTER_IMPLEMENTATION = "2.7"


class Pipeline:
    def process_item(self, item, spider=None):
        if item.get("text") == "bad item":
            raise OSError("the database is away")
        return item


class OtherScheduler(Scheduler):
    pass


class Product(scrapy.Item):
    name = scrapy.Field()


@dataclasses.dataclass
class Price:
    cents: int


class Base(scrapy.Spider):
    """Has its start requests in `first`, for old and new versions of Scrapy alike."""
    handlers = {}  # the signal for each of these methods

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        for method, signal in cls.handlers.items():
            crawler.signals.connect(getattr(spider, method), signal)
        return spider

    def first(self):
        if getattr(self, "starts", "") != "none":
            yield Request(self.site, dont_filter=True)

    if scrapy.version_info < (2, 13):
        def start_requests(self):
            return self.first()
    else:
        async def start(self):
            for request in self.first():
                yield request

    def path(self, response):
        return response.url.removeprefix(self.site)


class Links(Base):
    """Follows every link. The text of a page can make its callback fail."""
    name = "links"

    def parse(self, response):
        if response.text == "bad page":
            raise ValueError("it cannot be parsed")
        if response.text == "banned":
            raise CloseSpider("banned")
        text = object() if response.text == "odd item" else response.text[:8]
        yield {"page": self.path(response), "text": text}
        for link in response.css("a::attr(href)").getall():
            yield self.follow(response, link)

    def follow(self, response, link):
        return response.follow(link, meta={"dont_retry": link == "/pay"})


class Unfiltered(Links):
    name = "unfiltered"

    def follow(self, response, link):
        return response.follow(link, dont_filter=True)


class Jobs(Links):
    """Asks for one URL for each word of its start page."""
    name = "jobs"

    def parse(self, response):
        for word in response.text.split():
            yield Request(self.site + "api", self.report, dont_filter=True, meta={"job": word})

    def report(self, response):
        yield {"job": response.meta["job"]}


class Sharing(Links):
    name = "sharing"
    item = {}

    def follow(self, response, link):
        return response.follow(link, meta={"item": self.item})


class Login(Links):
    name = "login"

    def first(self):
        yield Request(self.site + "form", self.log_in, dont_filter=True)

    def log_in(self, response):
        yield Request(self.site + "enter", method="POST", body="user=me&password=secret")


class Other(Links):
    name = "other"


class Seeds(Links):
    """Its start requests are filtered, as in Scrapy's tutorial, and it passes their meta on."""
    name = "seeds"

    def first(self):
        yield from (Request(self.site + page) for page in ("a", "a", "b"))
        yield Request(self.site + "once", meta={"is_start_request": False})

    def follow(self, response, link):
        return response.follow(link, meta=response.meta)


class Unstorable(Links):
    """A link whose path has "memory" gets a callback that only this process knows."""
    name = "unstorable"

    def follow(self, response, link):
        return response.follow(link, (lambda page: self.parse(page)) if "memory" in link else None)


class Ticking(Links):
    """Logs a tick 20 times a second, for as long as the event loop runs."""
    name = "ticking"
    handlers = {"start_ticking": signals.spider_opened}

    def start_ticking(self):
        from twisted.internet.task import LoopingCall
        self.ticks = LoopingCall(lambda: self.logger.info("tick"))
        self.ticks.start(0.05)


class Features(Base):
    """Uses much of what a request can carry, and reports what comes back."""
    name = "features"
    handlers = {"count_drop": signals.request_dropped}

    def count_drop(self, request):
        self.crawler.stats.inc_value(f"dropped/{request.url.removeprefix(self.site)}")

    def parse(self, response):
        def request(path, kind=Request, **fields):
            return kind(self.site + path, **{"callback": self.report, **fields})

        carried = {"item": Product(name="é"), "price": Price(5), 7: (b"\xff", {1}), "$": None,
                   "when": datetime.datetime(2020, 1, 2, 3, 4, tzinfo=datetime.timezone.utc)}
        yield request("meta", meta={"carried": carried}, cb_kwargs={"extra": [1.5]}, flags=["x"],
                      headers={"X-Mine": ["one"]}, cookies={"name": "value"})
        yield request("meta", meta={"carried": "the second request for a page is dropped"})
        for body in (b"\x00\xff", b"other", b"other"):
            yield request("post", method="POST", body=body)
        yield request("json", scrapy.http.JsonRequest, data={"a": 1})
        yield from (request("again", dont_filter=True) for _ in range(3))
        yield request("again")
        yield from (request(path, meta={"carried": "on"}) for path in ("moved", "moved-to-seen"))
        yield request("kept-post", method="POST", body="kept")
        yield request("flaky")
        yield request("missing", errback=self.report_failure)
        yield request("forbidden", errback=self.report_failure)
        yield request("huge", method="POST", body="x" * 300_000)

    def report(self, response, extra=None):
        request = response.request
        yield {"page": self.path(response), "class": type(request).__name__, "extra": extra,
               "flags": request.flags, "priority": request.priority, "body": len(request.body),
               "meta": {key: repr(request.meta.get(key)) for key in (
                   "carried", "depth", "redirect_urls", "retry_times")}}

    def report_failure(self, failure):
        yield {"page": failure.request.url.removeprefix(self.site), "error": failure.type.__name__}


class Priorities(Base):
    name = "priorities"

    def parse(self, response):
        return [Request(f"{self.site}{priority}", self.ignore, priority=priority)
                for priority in json.loads(self.priorities)]

    def ignore(self, response):
        pass


class Rules(CrawlSpider):
    name = "rules"
    rules = [Rule(LinkExtractor(), "report", follow=True)]

    def __init__(self, site):
        super().__init__(start_urls=[site])

    def report(self, response):
        yield {"text": response.meta["link_text"]}


class Maps(SitemapSpider):
    name = "maps"

    def __init__(self, site):
        self.sitemap_urls = [site + "robots.txt"]
        super().__init__()

    def parse(self, response):
        pass
