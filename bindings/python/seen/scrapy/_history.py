# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Opens the filter that Scrapy's settings name, and says how it may spell a request.

A request is recorded as the raw bytes of Scrapy's fingerprint. A history that came from elsewhere
has one of the spellings in OLD_FINGERPRINTS. Each look-up can be a false positive, so those are
looked up only in a filter that has such a history.
"""
from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from hashlib import sha1
from math import inf
from typing import Any

from scrapy import Request
from scrapy.utils.request import fingerprint as scrapy_fingerprint
from w3lib.url import canonicalize_url

from .. import _filter
from .._errors import ArgumentError, NotFoundError
from .._filter import Filter
from .._values import DETAIL_CACHED, INFO_FALLBACK

SCRAPY_REDIS = ["scrapy-redis-0.7", "scrapy-redis-0.8"]
OLD_FINGERPRINTS = ["scrapy", *SCRAPY_REDIS]
# An item that says that the filter has an imported history. Like every key, it has 20 bytes, which
# a filter of any type accepts.
IMPORT_MARK = b"seen.scrapy:imported"
LOGIN_MARK = b"seen.scrapy:loggedin"  # the start pages of this crawl lead to a login

# For each field of the queue's policy, the library's default and a web crawl's. With these, a page
# is given up only once it has failed for two months, so an outage of a site loses none.
CRAWL_POLICY = {"max_waiting": (1e6, inf), "attempts": (5, 20), "backoff": (60, 10),
                "lease": (300, 60)}


def old_spellings(request: Request, fingerprint: bytes, names: Sequence[str]) -> list[str]:
    """All are in hex, and Scrapy-Redis ignores Scrapy's fingerprinter."""
    if not names:
        return []
    url = canonicalize_url(request.url)
    joined = (request.method + url).encode() + request.body
    fields = json.dumps({"body": request.body.hex(), "method": request.method, "url": url})
    spellings = fingerprint.hex(), sha1(joined).hexdigest(), sha1(fields.encode()).hexdigest()
    return [spelling for name, spelling in zip(OLD_FINGERPRINTS, spellings) if name in names]


def forget(crawl: Filter, pages: Iterable[str | Request],
           fingerprint: Callable[[Request], bytes] = scrapy_fingerprint) -> int:
    """Makes the pages new again, so that the next link to each is followed.

    A page is a URL or a request. Give `fingerprint` if the project has a fingerprinter of its own.
    Returns how many of the pages were seen. The filter must be mirrored.
    """
    if isinstance(pages, str):
        raise TypeError("this takes several pages, and was given one: put it in a list")
    items: list[bytes | str] = []
    for page in pages:
        request = Request(page) if isinstance(page, str) else page
        key = fingerprint(request)
        items += [key, *old_spellings(request, key, OLD_FINGERPRINTS)]
    answers, step = crawl.forget_many(items), 1 + len(OLD_FINGERPRINTS)
    return sum(any(answers[i:i + step]) for i in range(0, len(items), step))


class History:
    """The settings of the filter. Making this object only checks them, and does no I/O."""

    def __init__(self, settings: Any, spider_name: str) -> None:
        if not settings["SEEN_ADDRESS"]:
            raise ArgumentError("set SEEN_ADDRESS to a file such as crawl.seen, or to a filter in "
                                "Redis such as redis://host#crawl")
        self._address = os.fspath(settings["SEEN_ADDRESS"]).replace("%(name)s", spider_name)
        # A page stays in hand for as long as the requests that are kept in memory need it.
        self._options: dict[str, Any] = {"renew_for": inf, **settings.getdict("SEEN_OPTIONS")}
        if self._options.get("on_error", "fail") != "fail":
            raise ArgumentError("remove on_error from SEEN_OPTIONS: a guess would lose pages. To "
                                "wait longer for the store, set retry_for")
        self._crawl: Filter | None = None
        self.has_login = False
        self._is_told = settings["SEEN_OLD_FINGERPRINTS"] is not None
        self.old_fingerprints: list[str] = settings.getlist("SEEN_OLD_FINGERPRINTS")
        if not set(self.old_fingerprints) <= set(OLD_FINGERPRINTS):
            raise ArgumentError(f"SEEN_OLD_FINGERPRINTS takes {OLD_FINGERPRINTS}, not "
                                f"{self.old_fingerprints}")

    def open(self) -> Filter:
        """Makes the filter ready for a crawl, and reads its marks. Only the first call blocks."""
        if self._crawl is not None:
            return self._crawl
        crawl = self._open_or_create()
        try:
            _set_crawl_policy(crawl)
            self.has_login = LOGIN_MARK in crawl
            if not self._is_told and _has_imported_history(crawl):
                self.old_fingerprints = SCRAPY_REDIS
        except BaseException:
            crawl.close()
            raise
        self._crawl = crawl
        return crawl

    def _open_or_create(self) -> Filter:
        """A filter that is missing from Redis may have been lost, so only a file is created."""
        try:
            return _filter.open(self._address, **self._options)
        except NotFoundError as error:
            if "://" in self._address:
                raise NotFoundError(f"{error}. To start a new crawl, run: seen create ADDRESS "
                                    "--mirrored") from None
        options: dict[str, Any] = {"mirrored": True, **self._options, "create": True}
        return _filter.open(self._address, **options)


def _set_crawl_policy(crawl: Filter) -> None:
    """Changes only a queue that was never used, and only the fields that its owner left alone."""
    if crawl.queue_info().offered == 0:
        stored = asdict(crawl.queue_policy())
        changes: dict[str, Any] = {name: ours for name, (default, ours) in CRAWL_POLICY.items()
                                   if stored[name] == default}
        crawl.set_queue_policy(**changes)


def _has_imported_history(crawl: Filter) -> bool:
    """Whether the filter has a fallback, or more items than its queue has put there.

    That count goes wrong once pages are forgotten or fetched again, so the answer is recorded.
    """
    if IMPORT_MARK in crawl:
        return True
    if crawl._source.handle().inspect(DETAIL_CACHED)["flags"] & INFO_FALLBACK:  # as of that check
        return True
    items, queue = crawl.info().items, crawl.queue_info()
    if items <= queue.done + queue.running:  # a task is recorded just before it counts as done
        return False
    crawl.add(IMPORT_MARK)
    return True
