# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Makes sure that a page's items are in its feeds before the page is recorded.

Scrapy only logs it when a feed cannot be opened or an item cannot be exported. A second run would
make up for that under its own scheduler, but here it would skip the recorded pages.
"""
from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from scrapy import signals
from scrapy.extensions.feedexport import FeedExporter

from .._errors import Error


class Feeds:
    """`on_item_error` gets the response and the exception of an item that cannot be exported."""

    def __init__(self, crawler: Any, on_item_error: Callable[[Any, Exception], None]) -> None:
        self._on_item_error = on_item_error
        self._write_error: OSError | None = None
        self._exporter: Any = next((each for each in crawler.extensions.middlewares
                                    if isinstance(each, FeedExporter)), None)
        settings = crawler.settings
        is_replaced = any("FeedExporter" in str(name) for name in settings.getdict("EXTENSIONS"))
        if self._exporter is None and settings.getdict("FEEDS") and not is_replaced:
            raise Error("Scrapy has turned the feeds off, and has logged why. The pages would be "
                        "recorded without their items")
        if self._exporter is not None:
            export = self._exporter.item_scraped
            crawler.signals.disconnect(export, signals.item_scraped)
            crawler.signals.connect(
                self._export_async if inspect.iscoroutinefunction(export) else self._export,
                signals.item_scraped)

    def _export(self, item: Any, response: Any, spider: Any) -> Any:
        with self._noting_errors(response):
            return self._exporter.item_scraped(item, spider)

    async def _export_async(self, item: Any, response: Any, spider: Any) -> None:
        with self._noting_errors(response):
            await self._exporter.item_scraped(item, spider)

    @contextmanager
    def _noting_errors(self, response: Any) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._write_error = error
            raise
        except Exception as error:
            self._on_item_error(response, error)
            raise

    def flush(self) -> None:
        """Hands the items to the system, where they outlive a kill. Raises if a feed lacks some."""
        if self._exporter is None:
            return
        if len(self._exporter.slots) < len(self._exporter.feeds):
            raise Error("a feed could not be opened, as Scrapy has logged")
        for feed in self._exporter.slots:
            if getattr(feed, "_skipped", False):
                raise Error('a feed exists already. To add to it, set FEED_MODE = "append"')
            try:
                if feed.file is not None:
                    feed.file.flush()
            except OSError as error:
                self._write_error = error
        if self._write_error is not None:
            raise Error(f"a feed cannot be written: {self._write_error}")
