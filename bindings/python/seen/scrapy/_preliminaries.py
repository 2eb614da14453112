# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Lets a spider fetch its first start pages and log in, before it takes pages from the frontier.

Cookies belong to one process. So each spider must log in by itself, on each run, or it would fetch
and record the whole frontier with no session.
"""
from __future__ import annotations

from time import monotonic

from scrapy import Request

from ._pages import Page
from ._requests import is_login, is_start, without_query

MOST = 16  # start pages, and as many logins; any further ones are ordinary work that spiders share
FIRST_WAIT = 1.0  # seconds, for the first start request
LONGEST_WAIT = 60.0  # for pages that may hang


class Preliminaries:
    def __init__(self) -> None:
        self._starts = self._logins = self._unfinished = 0
        self._wait_until: float | None = None
        self._login_urls: set[str] = set()

    def admit(self, request: Request, parent: Page | None, is_redirect: bool) -> bool:
        """Whether the request is a preliminary. If so, `finish` must follow once it is fetched."""
        if is_login(request) and self._logins < MOST:
            self._logins += 1
            self._login_urls.add(without_query(request))
            if parent is not None:  # the page with the form
                self._login_urls.add(without_query(parent.request))
        elif parent is None and is_start(request) and self._starts < MOST:
            self._starts += 1
        elif not (is_redirect and parent is not None and parent.is_preliminary):
            return False
        self._unfinished += 1
        self._wait_until = monotonic() + LONGEST_WAIT
        return True

    def finish(self) -> None:
        self._unfinished -= 1

    def are_under_way(self, has_start_requests: bool) -> bool:
        self._wait_until = self._wait_until or monotonic() + FIRST_WAIT
        is_first_awaited = has_start_requests and self._starts + self._logins == 0
        return (self._unfinished > 0 or is_first_awaited) and monotonic() < self._wait_until

    def leads_to_login(self, redirect: Request) -> bool:
        return without_query(redirect) in self._login_urls
