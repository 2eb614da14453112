"""The values of the `store` fixture that lead to Redis, and server options."""
import collections

import pytest

from support import keys
from support.process import BUILD

LOAD_MODULE = f'loadmodule "{BUILD}/seen-module.so"'
MINIMAL_USER = ("user crawler on >pw +@read +@write +@transaction "
                f"+@connection +wait +time -@dangerous {keys.ACL_PATTERN}")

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
