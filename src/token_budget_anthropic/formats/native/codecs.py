"""Conversions of one field's value, which a spec names with `as`. Each is a reader and a writer."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from math import isfinite
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError
from ...core.values import Json, as_text, describe, dig, plain

if TYPE_CHECKING:
    from .parts import Conversion

Codec = tuple[Callable[[Any, "Conversion"], Any], Callable[[Any, "Conversion"], Any]]

INVALID_JSON = "INVALID_JSON"  # the key under which Anthropic's documentation puts arguments that are no JSON
_DATA_URL = re.compile(r"data:([\w.+/-]+);base64,")
_BYTES = "$bytes"


class MismatchError(InputError):
    """A value does not have a form. It is either malformed, or sound and of another form."""

    def __init__(self, problem: str, *steps: str | int, is_malformed: bool = True) -> None:
        super().__init__(problem, *steps)
        self.is_malformed = is_malformed


def _must_be(kind: type, value: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise MismatchError(f"must be {wanted}, not {describe(value)}")


def _finite(text: str) -> float:
    """Parse a JSON number, and raise for NaN and infinity, which could not be sent on."""
    if not isfinite(number := float(text)):
        raise ValueError(text)
    return number


parse_json = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def _read_json_text(text: Any, conversion: "Conversion") -> Any:
    """Parse a call's arguments. Text that is not a JSON object is kept under `INVALID_JSON`."""
    if type(text) is not str:
        _must_be(dict, text, "a string")  # Ollama sends an object
        conversion.exact = False
        return text
    try:
        value = parse_json(text or "{}")
    except (ValueError, RecursionError):
        value = None
    if type(value) is not dict:
        value = {INVALID_JSON: text}
    conversion.exact = conversion.exact and as_text(value) == text
    return value


def _read_object(value: Any, conversion: "Conversion") -> Any:
    """Return an object as it is, and any other value as text under `INVALID_JSON`."""
    if type(value) is dict:
        return value
    conversion.exact = False
    return {INVALID_JSON: value if type(value) is str else as_text(plain(value))}


def as_bytes(value: Any, conversion: "Conversion") -> bytes:
    """Return a value as bytes. A string is decoded as base64, or else encoded as UTF-8, as boto3 would."""
    if type(value) is bytes:
        return value
    conversion.exact = False
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    _must_be(str, value, "bytes")
    try:
        return b64decode(value, validate=True)
    except ValueError:
        return str(value).encode("utf-8", "replace")


def _write_base64(data: Any, _: "Conversion") -> bytes:
    try:
        return b64decode(data)
    except (ValueError, TypeError):
        raise MismatchError("is not base64") from None


def _read_utf8(value: Any, conversion: "Conversion") -> str:
    try:
        return as_bytes(value, conversion).decode()
    except UnicodeDecodeError:
        raise MismatchError("is not UTF-8", is_malformed=False) from None


def _write_utf8(text: Any, _: "Conversion") -> bytes:
    _must_be(str, text, "a string")
    return str(text).encode("utf-8", "replace")


def _read_image_url(url: Any, conversion: "Conversion") -> Json:
    """Return Anthropic's `source` for a data URL or a link."""
    _must_be(str, url, "a string")
    if found := _DATA_URL.match(url):
        encoded = conversion.specs.api["sources"]["encoded"]
        return {"type": encoded, "media_type": found[1], "data": url[found.end() :]}
    return {"type": "url", "url": url}


def _read_file_url(url: Any, conversion: "Conversion") -> Json:
    """Return Anthropic's `source` for a link, or for a data URL that holds a PDF or a text."""
    source, kinds = _read_image_url(url, conversion), conversion.specs.api["sources"]
    label = source.get("media_type", "")
    if label == "application/pdf" or url.startswith(("https://", "http://")):
        return source
    if not label.startswith(tuple(kinds["plain_labels"])):
        raise MismatchError("is neither a PDF nor a text", is_malformed=False)
    return {**kinds["plain"], "data": _read_utf8(source["data"], conversion)}


def _write_url(source: Any, conversion: "Conversion") -> Any:
    """Return a link or a data URL for Anthropic's `source`."""
    kind, kinds = dig(source, ("type",)), conversion.specs.api["sources"]
    if kind == "url":
        return source.get("url")
    if kind not in (kinds["encoded"], kinds["plain"]["type"]):
        raise MismatchError(f"is of type {kind}", is_malformed=False)
    data = source.get("data")
    data = data if kind == kinds["encoded"] else b64encode(_write_utf8(data, conversion)).decode()
    return f"data:{source.get('media_type')};base64,{data}"


def _read_joined(parts: Any, conversion: "Conversion") -> str:
    """Return the texts of a list of `{text}` parts as one string."""
    _must_be(list, parts, "a list")
    texts = [dig(part, (conversion.specs.prose.prose,)) for part in parts]
    if not all(type(text) is str for text in texts):
        raise MismatchError("holds more than text", is_malformed=False)
    conversion.exact &= len(parts) == 1 == len(parts[0])
    return "".join(texts)


def _read_tokens_by_ttl(details: Any, _: "Conversion") -> Json:
    """Convert Converse's `cacheDetails` to Anthropic's `cache_creation`."""
    _must_be(list, details, "a list")
    return {f"ephemeral_{dig(each, ('ttl',))}_input_tokens": dig(each, ("inputTokens",)) for each in details}


def _read_limit(tokens: Any, _: "Conversion") -> Any:
    """Return a limit on tokens, or None for a negative one, by which llama.cpp means no limit."""
    return None if type(tokens) is int and tokens < 0 else tokens


def _same(value: Any, _: "Conversion") -> Any:
    return value


CODECS: dict[str, Codec] = {
    "json_text": (_read_json_text, lambda value, _: as_text(value)),
    "json_value": (lambda value, _: as_text(plain(value)), lambda text, _: parse_json(text)),
    "object": (_read_object, _same),
    "list": (lambda value, _: [value] if type(value) is str else value, _same),
    "joined": (_read_joined, lambda text, conversion: [{conversion.specs.prose.prose: text}]),
    "base64": (lambda value, conversion: b64encode(as_bytes(value, conversion)).decode(), _write_base64),
    "utf8": (_read_utf8, _write_utf8),
    "ascii": (
        lambda value, conversion: as_bytes(value, conversion).decode("latin-1"),
        lambda text, _: text.encode("latin-1", "replace"),
    ),
    "image_url": (_read_image_url, _write_url),
    "file_url": (_read_file_url, _write_url),
    "tokens_by_ttl": (_read_tokens_by_ttl, _same),
    "limit": (_read_limit, _same),
}


def table_codec(values: Json) -> Codec:
    """Return the codec that reads a key of `values` as its value, and writes it back."""

    def lookup(table: dict[Any, Any]) -> Callable[[Any, "Conversion"], Any]:
        def convert(value: Any, _: "Conversion") -> Any:
            try:
                return table[value]
            except (KeyError, TypeError):
                raise MismatchError(f"is {value!r:.60}", is_malformed=False) from None

        return convert

    return lookup(values), lookup({new: old for old, new in values.items()})


def parts_codec(place: str) -> Codec:
    """Return the codec for a list of parts that stand in this place."""
    return (
        lambda parts, conversion: conversion.read_parts(parts, place),
        lambda blocks, conversion: conversion.write_parts(blocks, place),
    )


def to_json(value: Any) -> Any:
    """Return a copy of a part or an item that JSON can hold. `from_json` gives its bytes back."""
    if type(value) is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) is not str:
                copy[key] = to_json(item)
        return copy
    if isinstance(value, (list, tuple)):
        return list(map(to_json, value))
    return {_BYTES: b64encode(value).decode()} if isinstance(value, bytes | bytearray) else plain(value)


def from_json(value: Any) -> Any:
    """Return a copy with bytes as bytes."""
    if type(value) is dict:
        if _BYTES in value:
            return b64decode(value[_BYTES])
        copy = value.copy()
        for key, item in value.items():
            if type(item) is not str:
                copy[key] = from_json(item)
        return copy
    return list(map(from_json, value)) if type(value) is list else value


def on_the_wire(value: Any) -> Any:
    """Return a copy with bytes as base64, as an HTTP body or a file has them."""
    if type(value) is dict:
        return {key: on_the_wire(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(on_the_wire, value))
    return b64encode(value).decode() if type(value) is bytes else value
