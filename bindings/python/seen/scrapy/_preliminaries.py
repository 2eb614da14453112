# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Lets a spider fetch its first start pages and log in, before it takes pages from the frontier.

Cookies belong to one process. So each spider must log in by itself, on each run, or it would fetch
and record the whole frontier with no session.
"""
from __future__ import annotations

from math import inf
from time import monotonic
from urllib.parse import parse_qsl, urlsplit

from scrapy import Request

from .._errors import Error
from ._pages import Page
from ._requests import has_password, is_login, is_start

MOST = 16  # start pages, and as many logins; any further ones are ordinary work that spiders share
FIRST_WAIT = 60.0  # seconds for the first start request, since the spider may await a login first
START_WAIT = 3.0  # for start pages, in a crawl that has never logged in


class Preliminaries:
    """A preliminary is one of the first start pages, a login, or a redirect of either."""

    def __init__(self) -> None:
        self.expects_login = False  # because this run or an earlier one has sent a login
        self._starts = self._logins = self._unfinished = 0
        self._has_begun = self._has_failed_page = False
        self._wait_until: float | None = None
        self._login_urls: set[str] = set()

    def admit(self, request: Request, parent: Page | None, is_redirect: bool) -> bool:
        """Whether the request is a preliminary. If so, `finish` must follow once it is fetched."""
        self._has_begun = True
        if is_login(request) and self._logins < MOST:
            self._logins += 1
            self.expects_login = True
            self._login_urls.add(request.url)
            if parent is not None:  # the page with the form
                self._login_urls.add(parent.request.url)
        elif parent is None and is_start(request) and self._starts < MOST:
            self._starts += 1
        elif not (is_redirect and parent is not None and parent.is_preliminary):
            return False
        self._unfinished += 1
        self._wait_until = inf if self.expects_login else monotonic() + START_WAIT
        return True

    def finish(self, page: Page) -> None:
        """Raises if the spider is left without the session that the frontier's pages may need."""
        self._unfinished -= 1
        if page.failure is not None:
            self._has_failed_page = True
            if has_password(page.request):
                raise Error(f"the login failed ({page.failure[1]}), so pages would lack a session")
        if self.expects_login and self._has_failed_page and not (self._unfinished or self._logins):
            raise Error("a start page failed before the login that earlier runs have sent, so "
                        "pages would lack a session")

    def are_under_way(self, has_start_requests: bool) -> bool:
        self._wait_until = self._wait_until or monotonic() + FIRST_WAIT
        is_first_awaited = has_start_requests and not self._has_begun
        return (self._unfinished > 0 or is_first_awaited) and monotonic() < self._wait_until

    def leads_to_login(self, redirect: Request) -> bool:
        """A site may add to the query. Its root does not count, since much else leads there too."""
        target = urlsplit(redirect.url)
        return any(login[1:3] == target[1:3] and (login.path.strip("/") or login.query)
                   and set(parse_qsl(login.query)) <= set(parse_qsl(target.query))
                   for login in map(urlsplit, self._login_urls))
