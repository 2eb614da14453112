"""A request comes back from its payload whole, and a payload runs nothing."""
import dataclasses
import enum
import json
import random
import sys
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
import scrapy
from scrapy import Request

from seen.scrapy._payload import decode, encode
from support import pages

pytestmark = pytest.mark.unsanitized

URL = "http://example.org/"


def hides_its_name(method):
    return lambda self, response: method(self, response)


class Spider(scrapy.Spider):
    name = "shop"

    def parse_product(self, response):
        pass

    @hides_its_name
    def decorated(self, response):
        pass

    @property
    def trap(self):
        raise AssertionError("a payload has run code")


class Product(scrapy.Item):
    name = scrapy.Field()


@dataclasses.dataclass(frozen=True, slots=True)
class Price:
    cents: object


class Rendered(Request):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.wait = 5


class Posted(Request):
    def __init__(self, url, method="POST", **options):
        super().__init__(url, method=method, **options)


class Paged(Request):
    def __init__(self, page):
        super().__init__(f"{URL}{page}")


SPIDER = Spider()


def random_value(choose, depth=3):
    def several():
        return [random_value(choose, depth - 1) for _ in range(choose.randrange(3))]

    plain = [None, True, 0, -2**70, 1.5, "", "$bytes", "é\0\ud800", b"\xff\0", Decimal("1.10"),
             date(2020, 2, 29), datetime(2020, 1, 2, 3, 4, 5, 6), (1, "a"), frozenset([1]),
             datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=-3)))]
    return choose.choice(plain) if depth == 0 else choose.choice([
        several, lambda: tuple(several()), lambda: {choose.choice(plain)},
        lambda: {choose.choice(plain): each for each in several()},
        lambda: Product(name=several()), lambda: Price(several())])()


def assert_same(first, second):
    for name in Request.attributes:
        assert repr(getattr(first, name)) == repr(getattr(second, name))


def test_any_value_that_can_be_stored_comes_back_the_same():
    choose = random.Random(26)
    for _ in range(300):
        request = Request(URL, SPIDER.decorated, "PUT", {"X": [b"\xff", "b"]}, choose.randbytes(3),
                          meta={"value": random_value(choose)}, encoding="latin-1",
                          errback=SPIDER.parse_product, cb_kwargs={"$": random_value(choose)})
        assert_same(decode(encode(request, SPIDER), SPIDER), request)


def test_the_defaults_of_a_subclass_do_not_replace_its_values():
    assert_same(decode(encode(Posted(URL, "GET"), SPIDER), SPIDER), Posted(URL, "GET"))


def test_the_format_is_as_the_manual_shows():
    shown = pages.block("docs/format.md", '{"spider"').strip().encode()
    request = Request(URL + "search", SPIDER.parse_product, "POST", {"Referer": URL}, "q=1",
                      meta={"depth": 1, "pair": (1, 2)})
    assert json.loads(encode(request, SPIDER)) == json.loads(shown)
    assert_same(decode(shown, SPIDER), request)


def contains_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize("request_, cause", [
    (Request(URL, lambda response: None), "no method of the spider"),
    (Request(URL, Spider().parse_product), "no method of the spider"),
    (Request(URL, meta={"a": object()}), "cannot be stored"),
    (Request(URL, meta={"a": enum.Enum("Colour", {"RED": "red"}, type=str).RED}), "Colour"),
    (Request(URL, meta={"a": dataclasses.make_dataclass("Local", ["x"])(1)}), "Local"),
    (Request(URL, meta={"a": contains_itself()}), "contains itself"),
    (Request(URL, meta={"referrer_policy": "some.Policy"}), "code to import"),
    (Request(URL, body=bytes(200_000)), "the limit is 262,144"),
    (Paged(2), "cannot be made again"),
    (Rendered(URL), "does not declare its attribute wait")])
def test_what_would_not_come_back_whole_is_not_stored(request_, cause):
    with pytest.raises(ValueError, match=cause):
        encode(request_, SPIDER)


@pytest.mark.parametrize("fields, cause", [
    ({"class": "this:Anything"}, "not at the top of a module that is loaded"),
    ({"class": "subprocess:Popen"}, "not a class of request"),
    ({"class": "os:system"}, "not at the top of a module"),
    ({"meta": {"a": {"$item": ["subprocess:Popen", {"args": "true"}]}}}, "dataclass"),
    ({"meta": {"a": {"$item": [f"{__name__}:Price", {"__class__": 1}]}}}, "has no field"),
    ({"meta": {"referrer_policy": "this.anything"}}, "code to import"),
    ({"meta": {"ftp_local_filename": "victim"}}, "a file to write"),
    ({"meta": {"body_file": "victim"}}, "a file to write"),
    *(({"callback": name}, "has no method") for name in ("__init__", "trap", "from_crawler"))])
def test_a_payload_names_only_what_the_project_has(fields, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        decode(json.dumps({"spider": "shop", "url": URL, **fields}).encode(), SPIDER)
    assert "this" not in sys.modules
