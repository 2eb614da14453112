"""A Scrapy scheduler whose frontier and history many spiders share. In settings.py:

    SCHEDULER = "seen.scrapy.SeenScheduler"
    SEEN_ADDRESS = "crawl.seen"    # or "redis://host#crawl", made once with `seen create`

A page is recorded only once it has been fetched and its links are queued. docs/scrapy.md has the
rules, and these optional settings:

    SEEN_KEEP_WAITING = True             # do not end when the frontier is empty
    SEEN_OPTIONS = {"retry_for": 600}    # the arguments of seen.open
    SEEN_OLD_FINGERPRINTS = ["scrapy"]   # how an imported history spells its requests
"""
# In Scrapy's event loop:
#   _scheduler.py       queues each request, and reports how each page has ended; start here
#   _pages.py           follows the pages in hand, with the hooks in _engine.py and _feeds.py
#   _preliminaries.py   puts the start pages and a login before the frontier
#   _requests.py        tells the kinds of request apart
#   _payload.py         turns a request into bytes
# In a thread of its own:
#   _frontier.py        makes every call on the store
#   _history.py         opens the filter, and knows the older fingerprints
from ._dupefilter import SeenDupeFilter
from ._history import forget
from ._scheduler import SeenScheduler

__all__ = ["SeenScheduler", "SeenDupeFilter", "forget"]
