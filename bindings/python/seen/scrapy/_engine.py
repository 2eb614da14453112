# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""All that the scheduler needs from inside Scrapy's engine, in every version from 2.7 on.

Scrapy has no signal for "this request is finished", and no call with which a scheduler can say that
it has requests again. So this module wraps three methods on the engine's own objects. If a version
of Scrapy lacks them, the crawl does not start.
"""
from __future__ import annotations

import asyncio
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Protocol

import scrapy
from scrapy import Request
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import maybeDeferred
from twisted.python.failure import Failure

TRIAL_COMMANDS = {f"scrapy.commands.{name}" for name in ("check", "fetch", "parse", "shell")}


class Watcher(Protocol):
    """Is told of each request that the scheduler has handed out, in this order."""

    def downloaded(self, request: Request, result: Any) -> None:
        """`result` is a response, a Failure, or a request that takes this one's place."""

    def yielded(self, result: Any, link: Request) -> None:
        """The callback or the errback that got `result` has made a request."""

    def raised(self, request: Request, error: BaseException) -> None:
        """The request's callback or errback has raised an exception, which may be CloseSpider."""

    def finished(self, request: Request) -> None:
        """Its links have been scheduled, and its items have left the pipelines."""


class Engine:
    """Made in Scrapy's event loop, once the engine has its scheduler."""

    def __init__(self, crawler: Any) -> None:
        self._crawler, self._engine = crawler, crawler.engine
        self._slot = getattr(self._engine, _find(self._engine, "_slot", "slot"))
        self.wake: Callable[[], None] = getattr(self._slot, _find(self._slot, "nextcall")).schedule
        """Has the engine ask the scheduler again soon."""
        try:
            self._post: Callable[..., object] = asyncio.get_running_loop().call_soon_threadsafe
            self.is_loop_running = True
        except RuntimeError:
            from twisted.internet import reactor  # importing it any earlier would install one
            self._post = getattr(reactor, "callFromThread")
            self.is_loop_running = getattr(reactor, "running")

    def call_from_thread(self, work: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # a second Ctrl-C has closed the event loop
            self._post(work, *arguments)

    @property
    def scheduler(self) -> Any:
        return self._slot.scheduler

    @scheduler.setter
    def scheduler(self, scheduler: Any) -> None:
        self._slot.scheduler = scheduler

    def watch(self, watcher: Watcher) -> None:
        scraper = self._engine.scraper
        output_name = _find(self._engine, "_handle_downloader_output")
        error_name = _find(scraper, "_handle_spider_error", "handle_spider_error")
        yield_name = _find(scraper, "_process_spidermw_output_async", "_process_spidermw_output")
        handle_output = getattr(self._engine, output_name)
        handle_yield = getattr(scraper, yield_name)
        handle_error = getattr(scraper, error_name)

        def on_output(result: Any, request: Request) -> Any:
            watcher.downloaded(request, result)
            return maybeDeferred(handle_output, result, request).addBoth(on_end, request)

        def on_end(outcome: Any, request: Request) -> Any:
            if isinstance(outcome, Failure) and outcome.value is not None:
                watcher.raised(request, outcome.value)
            watcher.finished(request)
            return outcome

        def on_yield(output: Any, *rest: Any) -> Any:
            if isinstance(output, Request):
                # Before Scrapy 2.13, the response comes between its request and the spider.
                watcher.yielded(rest[1] if isinstance(rest[0], Request) else rest[0], output)
            return handle_yield(output, *rest)

        def on_error(error: Any, request: Request, *rest: Any) -> Any:
            watcher.raised(request, error.value if isinstance(error, Failure) else error)
            return handle_error(error, request, *rest)

        setattr(self._engine, output_name, on_output)
        setattr(scraper, yield_name, on_yield)
        setattr(scraper, error_name, on_error)
        if hasattr(self._slot, "start_requests"):
            self._slot.start_requests = _marked(self._slot.start_requests, self.wake)

    def downloads(self) -> int:
        return len(self._engine.downloader.active)

    def has_start_requests(self) -> bool:
        """Whether the spider may still yield some."""
        in_new_versions = getattr(self._engine, "_start", None)
        return getattr(self._slot, "start_requests", in_new_versions) is not None

    def is_cancelling(self) -> bool:
        """Whether a second Ctrl-C is cutting the downloads short, as from Scrapy 2.20 on."""
        return getattr(self._engine, "_stop_mode", None) == "fast"

    def close_for_error(self, reason: str) -> None:
        if (close := getattr(self._engine, "close_spider_async", None)) is None:
            self._engine.close_spider(self._crawler.spider, reason)
        elif "error" in inspect.signature(close).parameters:
            deferred_from_coro(close(reason=reason, error=True))
        else:
            deferred_from_coro(close(reason=reason))


def is_trial_command() -> bool:
    """Whether a command such as `scrapy fetch` is running, which must leave the frontier alone.

    Scrapy does not say which command it runs, but the main thread is inside that command.
    """
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return any(frame.f_globals.get("__name__") in TRIAL_COMMANDS for frame, _ in stack)


def _find(owner: object, *names: str) -> str:
    """Returns the first of the names that `owner` has."""
    for name in names:
        if hasattr(owner, name):
            return name
    raise RuntimeError(f"this release of seen cannot follow requests through Scrapy "
                       f"{scrapy.__version__}, which lacks {type(owner).__name__}.{names[0]}")


def _marked(start_requests: Iterator[Any], on_end: Callable[[], None]) -> Iterator[Any]:
    """Marks the start requests, as Scrapy itself does from 2.13 on."""
    for each in start_requests:
        if isinstance(each, Request):
            each.meta.setdefault("is_start_request", True)
        yield each
    on_end()
