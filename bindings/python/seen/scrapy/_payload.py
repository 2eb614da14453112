# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Turns a request into the payload of its entry, and back. docs/format.md describes the JSON.

A payload comes from the store, so it is only data. It can name a method of the spider, and a class
of request or item that the process has loaded already, but nothing is imported for it.
"""
from __future__ import annotations

import dataclasses
import inspect
import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, timezone
from decimal import Decimal
from enum import Enum
from hashlib import sha1
from typing import Any

from scrapy import Item, Request, Spider
from scrapy.utils.request import request_from_dict

MAX_BYTES = 256 * 1024  # of a payload
DEFAULTS = {"method": "GET", "body": b"", "encoding": "utf-8", "priority": 0, "dont_filter": False,
            "headers": {}, "cookies": {}, "meta": {}, "cb_kwargs": {}, "flags": [],
            "callback": None, "errback": None, "parent_id": None}


class OtherSpiderError(Exception):
    """The payload is sound, but a spider of another name has queued it."""


def encode(request: Request, spider: Spider) -> bytes:
    """Raises ValueError, with the cause, for a request that would not come back whole."""
    _check_meta(request.meta)
    fields = {name: getattr(request, name) for name in request.attributes}
    fields["headers"] = {name.decode("latin-1"): [value.decode("latin-1") for value in values]
                         for name, values in request.headers.items()}
    for name in ("callback", "errback"):
        fields[name] = fields[name] and _name_of_method(fields[name], spider)
    stored: dict[str, Any] = {"spider": spider.name}
    if is_subclass := type(request) is not Request:  # it may have other defaults
        stored["class"] = _name_of_class(type(request))
        _check_no_other_attributes(request, {*request.attributes, "id"})
    try:
        stored.update((name, _pack(value)) for name, value in fields.items()
                      if is_subclass or name not in DEFAULTS or value != DEFAULTS[name])
        text = json.dumps(stored, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise ValueError("it contains itself, or is nested too deeply") from None
    payload = text.encode(errors="surrogatepass")
    if len(payload) > MAX_BYTES:
        raise ValueError(f"it takes {len(payload):,} bytes, and the limit is {MAX_BYTES:,}")
    if is_subclass and not _comes_back(request, payload, spider):
        raise ValueError(f"{type(request).__name__} cannot be made again from its attributes")
    return payload


def digest(payload: bytes) -> bytes:
    """The same for two requests that differ only in what Scrapy sets anew for each."""
    stored = json.loads(payload)
    stored.pop("parent_id", None)
    for key in ("download_latency", "_delay_deadline"):
        stored.get("meta", {}).pop(key, None)
    return sha1(json.dumps(stored).encode()).digest()


def _comes_back(request: Request, payload: bytes, spider: Spider) -> bool:
    try:
        again = decode(payload, spider)
    except Exception:
        return False
    return all(getattr(again, name) == getattr(request, name) for name in request.attributes)


def decode(payload: bytes, spider: Spider) -> Request:
    """A damaged payload may raise any exception, also from the constructor of its class."""
    stored = json.loads(payload)
    if (owner := stored.pop("spider")) != spider.name:
        raise OtherSpiderError(owner)
    kind = _find_class(stored.pop("class")) if "class" in stored else Request
    if not issubclass(kind, Request):
        raise ValueError(f"{kind.__name__} is not a class of request")
    fields = {name: _unpack(value) for name, value in stored.items() if name in kind.attributes}
    fields["headers"] = {name.encode("latin-1"): [value.encode("latin-1") for value in values]
                         for name, values in fields.get("headers", {}).items()}
    for name in ("callback", "errback"):
        if fields.get(name) and _find_method(fields[name], spider) is None:
            raise ValueError(f"the spider has no method {fields[name]!r}")
    request: Request = request_from_dict({**fields, "_class": kind}, spider=spider)
    _check_meta(request.meta)
    return request


def _check_meta(meta: dict[str, Any]) -> None:
    """Scrapy imports and calls, or overwrites, whatever these keys name."""
    if not isinstance(policy := meta.get("referrer_policy") or "", str) or "." in policy:
        raise ValueError("its referrer_policy names code to import")
    # A body_file of True lets Scrapy choose a temporary file.
    if meta.get("ftp_local_filename") or meta.get("body_file") not in (None, False, True):
        raise ValueError("its meta names a file to write")


def _check_no_other_attributes(value: object, known: set[str]) -> None:
    for name in getattr(value, "__dict__", ()):
        if name not in known and name.lstrip("_") not in known:
            raise ValueError(f"{type(value).__name__} does not declare its attribute {name}")


# ---- Names of methods and classes ----

def _find_method(name: str, spider: Spider) -> Any:
    """Looks in the class first, since to get a property from the spider would run it."""
    if name.startswith("__") or not inspect.isfunction(getattr(type(spider), name, None)):
        return None
    return getattr(spider, name)


def _name_of_method(method: Any, spider: Spider) -> str:
    if _find_method(name := getattr(method, "__name__", ""), spider) == method:
        return name
    for name in dir(type(spider)):  # a decorator may have hidden the name
        if _find_method(name, spider) == method:
            return name
    raise ValueError("its callback or its errback is no method of the spider")


def _find_class(name: str) -> type[Any]:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        raise ValueError(f"the class {name} is not at the top of a module that is loaded")
    return found


def _name_of_class(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _find_class(name) is not kind:
        raise ValueError(f"{name} is the name of another class")
    return name


# ---- Values that JSON lacks. Each is an object with one member, whose name starts with "$" ----

def _pack(value: Any) -> Any:
    kind = type(value)
    # Link extractors give their text as a subclass of str.
    is_text = issubclass(kind, str) and not issubclass(kind, Enum)
    if value is None or is_text or kind in (int, bool, float):
        return value
    if kind is list:
        return [_pack(each) for each in value]
    if kind is dict:
        if all(type(key) is str and key[:1] != "$" for key in value):
            return {key: _pack(each) for key, each in value.items()}
        return {"$dict": [[_pack(key), _pack(each)] for key, each in value.items()]}
    if kind is bytes:
        return {"$bytes": b64encode(value).decode()}
    if kind in (tuple, set, frozenset):
        return {f"${kind.__name__}": [_pack(each) for each in value]}
    if kind in (Decimal, date) or (
            kind is datetime and (value.tzinfo is None or type(value.tzinfo) is timezone)):
        return {f"${kind.__name__}": str(value)}
    if isinstance(value, Item):
        return {"$item": [_name_of_class(kind), _pack(dict(value))]}
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        _check_no_other_attributes(value, set(names))
        return {"$item": [_name_of_class(kind), {n: _pack(getattr(value, n)) for n in names}]}
    raise ValueError(f"it holds a {kind.__name__}, which cannot be stored")


def _unpack_item(packed: list[Any]) -> Any:
    """A dataclass gets its fields as they were, so its constructor is not run again."""
    kind, fields = _find_class(packed[0]), packed[1]
    if issubclass(kind, Item):
        return kind(fields)
    names = {field.name for field in dataclasses.fields(kind)}
    if unknown := fields.keys() - names:
        raise ValueError(f"{kind.__name__} has no field {min(unknown)!r}")
    item = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(item, name, value)
    return item


UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "$dict": dict, "$bytes": b64decode, "$tuple": tuple, "$set": set, "$frozenset": frozenset,
    "$Decimal": Decimal, "$date": date.fromisoformat, "$datetime": datetime.fromisoformat,
    "$item": _unpack_item}


def _unpack(value: Any) -> Any:
    if type(value) is list:
        return [_unpack(each) for each in value]
    if type(value) is not dict:
        return value
    if len(value) == 1 and (tag := next(iter(value)))[:1] == "$":
        return UNPACKERS[tag](_unpack(value[tag]))
    return {key: _unpack(each) for key, each in value.items()}
