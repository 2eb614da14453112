# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Tells the kinds of request apart, and keeps credentials out of those that are stored."""
from __future__ import annotations

import re

from scrapy import Request

SITE_INDEX = re.compile(r"/(robots\.txt|[^/?]*sitemap[^/?]*\.xml(\.gz)?)(\?|$)", re.IGNORECASE)
LOGIN_URL = re.compile(r"/(log[-_]?[io]n|sign[-_]?in|sessions?|auth)(\.\w+)?/?(\?|$)",
                       re.IGNORECASE)
PASSWORD_FIELD = re.compile(rb'(password|passwd|pwd|\bpass)(%5D)?[="]', re.IGNORECASE)
CREDENTIALS = ("Authorization", "Cookie", "Proxy-Authorization")


def is_start(request: Request) -> bool:
    """The depth tells a start request from a link that was given a copy of its meta."""
    return bool(request.meta.get("is_start_request")) and not request.meta.get("depth")


def is_sitemap(request: Request, is_redirect: bool) -> bool:
    """True for robots.txt too, which lists sitemaps."""
    urls = [request.url, *(request.meta.get("redirect_urls", ()) if is_redirect else ())]
    return (getattr(request.callback, "__name__", None) == "_parse_sitemap"
            or any(map(SITE_INDEX.search, urls)))


def has_password(request: Request) -> bool:
    return bool(request.method == "POST" and PASSWORD_FIELD.search(request.body))


def is_login(request: Request) -> bool:
    return has_password(request) or bool(request.method == "POST" and LOGIN_URL.search(request.url))


def credentials(request: Request) -> set[str]:
    """The names of its headers that hold any."""
    return {name for name in CREDENTIALS if name in request.headers}


def remove_credentials(link: Request, parent: Request, own: set[str]) -> None:
    """Removes what middlewares added to `parent`, and `link` has inherited, as a redirect does.

    The middlewares add it again before the download. `own` is what `parent` had before them.
    """
    for name in credentials(link) - own:
        if link.headers.getlist(name) == parent.headers.getlist(name):
            del link.headers[name]
            if name == "Proxy-Authorization":  # the proxy is of no use without it
                for key in ("proxy", "_auth_proxy", "_scheme_proxy"):
                    link.meta.pop(key, None)
