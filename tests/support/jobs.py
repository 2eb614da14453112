"""Jobs for `seen run`, and workers that run them."""
import json

from support.command import read_until


def shell(script):
    """The line is $1."""
    return "--", "sh", "-c", script, "sh", "{}"


ATTEMPT = shell('echo "$1 $SEEN_ATTEMPT"')
# Runs until the test makes a file with the line's name.
GATED = shell('echo "$1 $SEEN_ATTEMPT"; until [ -e "$1" ]; do sleep 0.02; done')


def drain(seen, address, *words, **options):
    return seen("run", address, "--queue", "--drain", *words, **options)


def working_on_a(seen, address, *options):
    seen("offer", address, "--create", input=["a"])
    child = seen.start("run", address, "--queue", *options, *GATED)
    read_until(child.stdout, "a 1\n")
    return child


def entry(seen, address, key):
    return json.loads(seen("queue", "list", address, key, "--json").out)
