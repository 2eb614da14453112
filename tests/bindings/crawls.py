"""Runs the spiders of scrapy_project.py with the `scrapy` command."""
import ast
import itertools
import json
import os
import re
import sys
from pathlib import Path

import seen
from support.bindings import PYTHON
from support.process import run, start

DEBIAN = sys.executable
CHOSEN = os.environ.get("SEEN_SCRAPY_PYTHON", DEBIAN)
OWN_SCHEDULER = "scrapy.core.scheduler.Scheduler"
IN_THE_PROJECT = {"cwd": Path(__file__).parent,
                  "env": {"SCRAPY_SETTINGS_MODULE": "scrapy_project", "PYTHONWARNINGS": "always"}}


def with_scrapy(python=CHOSEN):
    return [python if word == DEBIAN else word for word in PYTHON]


def command(*words):
    return run([*with_scrapy(), "-m", "scrapy", *words], **IN_THE_PROJECT)


def create(address, **options):
    """A filter whose failed pages come back soon."""
    crawl = seen.open(address, create=True, error_rate=1e-9, **options)
    crawl.set_queue_policy(backoff=0.02)
    return crawl


class Run:
    """A spider's process. Settings are in capitals, and other names are the spider's arguments."""

    numbers = itertools.count()

    def __init__(self, folder, site, spider, address, python=CHOSEN, **given):
        number = next(self.numbers)
        self._log, self._items = folder / f"log-{number}", folder / f"items-{number}"
        given = {"site": site.url, "SEEN_ADDRESS": address,
                 "FEEDS": {str(self._items): {"format": "jl"}}, **given}
        options = [word for name, value in given.items()
                   for word in ("-s" if name.isupper() else "-a",
                                f"{name}={value if isinstance(value, str) else json.dumps(value)}")]
        paths = ["runspider", spider] if isinstance(spider, Path) else ["crawl", spider]
        with self._log.open("w") as log:
            self.process = start([*with_scrapy(python), "-m", "scrapy", *paths, *options],
                                 stdout=log, stderr=log, **IN_THE_PROJECT)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def items(self):
        return [json.loads(line) for line in self._items.read_text().splitlines()]

    def stat(self, name):
        found = re.search(rf"(?m)^[ {{]'{name}': (.*)[,}}]$", self.log)
        return found and ast.literal_eval(found[1])

    def end(self, reason="finished", timeout=100):
        """Waits, and asserts why it closed and that seen has used nothing deprecated."""
        self.process.wait(timeout)
        assert self.stat("finish_reason") == reason, self.log.partition("Spider opened")[2]
        assert re.findall(r"seen/scrapy/.*Warning.*|SeenScheduler.* deprecated.*", self.log) == []
        assert reason != "finished" or self.process.returncode == 0
        return self

    def refusal(self):
        assert self.process.wait(100) != 0
        return self.log
