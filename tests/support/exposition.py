"""Prometheus's text, as promtool accepts it."""
import json
import re

from support.process import run


def parse(text):
    """A value for each (name, label values...), with the labels in the order written."""
    assert run(["promtool", "check", "metrics"], input=text).err == ""
    samples = {}
    for name, labels, value in re.findall(r"(?m)^(\w+)(?:{(.*)})? (\S+)$", text):
        values = re.findall(r'="(?:[^"\\]|\\.)*"', labels)
        key = (name, *(json.loads(each[1:], strict=False) for each in values))
        assert key not in samples
        samples[key] = float(value)
    return samples
