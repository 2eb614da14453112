"""The values of the `store` fixture that lead to Redis, and server options."""
import collections
import re

import pytest

from support.process import BUILD, ROOT

LOAD_MODULE = f'loadmodule "{BUILD}/seen-module.so"'
MINIMAL_USER = re.search(r"(?m)^ +(user crawler .*)$",
                         (ROOT / "docs" / "addresses.md").read_text())[1].replace("PASSWORD", "pw")

Store = collections.namedtuple("Store", "fixture query")
REDIS_STORES = {
    "redis": Store("server", ""),
    "cluster": Store("cluster", ""),
    "plain": Store("server", "path=plain"),
    "bulk": Store("server", "path=bulk"),
    "module": Store("module_server", "path=module"),
    "module-cluster": Store("module_cluster", "path=module"),
}


def on(*stores):
    return pytest.mark.parametrize("store", stores)


on_every_store = on("file", *REDIS_STORES)
