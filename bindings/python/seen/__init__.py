"""A Bloom filter that many machines share through Redis, or processes through a file.

    with seen.open("redis://host#crawl") as crawl:
        if crawl.add(infohash):
            ...  # no other worker was told "new"

`seen.aio` has the same for asyncio, and `seen.scrapy` a scheduler for Scrapy.
"""
from ._errors import ArgumentError, Error, FullError, LostError, NotFoundError, UnavailableError
from ._filter import Filter, open
from ._info import Info, QueueEntry, QueueInfo, QueuePolicy
from ._native import version
from ._work import Lease, Task

__all__ = ["open", "Filter", "Lease", "Task", "Info", "QueueInfo", "QueuePolicy", "QueueEntry",
           "Error", "ArgumentError", "NotFoundError", "LostError", "UnavailableError", "FullError"]
__version__ = version
del version
