"""A Scrapy scheduler whose frontier and history many spiders share. In settings.py:

    SCHEDULER = "seen.scrapy.SeenScheduler"
    SEEN_ADDRESS = "crawl.seen"    # or "redis://host#crawl", made once with `seen create`

A page is recorded only once it has been fetched and its links are queued. docs/scrapy.md has the
rules, and these optional settings:

    SEEN_KEEP_WAITING = True             # do not end when the frontier is empty
    SEEN_OPTIONS = {"retry_for": 600}    # the arguments of seen.open
    SEEN_OLD_FINGERPRINTS = ["scrapy"]   # how an imported history spells its requests
"""
# _scheduler.py runs in Scrapy's event loop, and follows each page through the engine with the hooks
# in _engine.py. It leaves all that waits for the store to the thread in _frontier.py. _payload.py
# turns a request into bytes, and _history.py opens the filter and knows the older fingerprints.
from ._history import forget
from ._scheduler import SeenDupeFilter, SeenScheduler

__all__ = ["SeenScheduler", "SeenDupeFilter", "forget"]
