"""Loading the module, and seeing which path a server was asked to serve."""
import collections
import functools
import re
import subprocess

from support import keys
from support.process import BUILD
from support.servers import SERVER

MODULE = BUILD / "seen-module.so"
LOAD = f'loadmodule "{MODULE}"'
LOAD_VERBATIM = f"{LOAD} replicate verbatim"
PATHS = ("plain", "bulk", "module")
COUNT = slice(24, 32)


@functools.cache
def major_version():
    text = subprocess.check_output([SERVER, "--version"], text=True)
    return int(re.search(r"\bv=(\d+)", text)[1])


def module_command():
    """The options that allow MODULE LOAD, which Redis 6 always does."""
    return ("enable-module-command yes",) if major_version() >= 7 else ()


def calls(server, field="calls"):
    return collections.Counter({
        name.removeprefix("cmdstat_"): stats[field]
        for name, stats in server.info("commandstats").items()})


def forget_calls(*servers):
    for server in servers:
        server.call("CONFIG", "RESETSTAT")


def fast_paths(server):
    """Which of bulk and module have written since this was last asked."""
    made = calls(server)
    forget_calls(server)
    return {path for path, command in (("bulk", "bitop"),
                                       ("module", "seen.add"))
            if made[command]}


def values(server, name="default"):
    return {key: server.call("GET", key) for key in keys.every(server, name)}


def temporary_keys(place):
    return [key for master in place.masters()
            for key in master.call("KEYS", "*:delta")]
