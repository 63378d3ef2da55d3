"""Lone surrogates, which Python strings can hold and the API's JSON cannot."""

import marshal
from typing import Any


def mend_surrogates(value: Any) -> Any:
    """Return the value with lone surrogates replaced: itself, if it has none."""
    if b"\xed" not in marshal.dumps(value, 2):  # the byte that starts a surrogate; a fast first look
        return value
    mended = _without_surrogates(value)
    return value if mended == value else mended


def _without_surrogates(value: Any) -> Any:
    if type(value) is str:
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if type(value) is dict:
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    return list(map(_without_surrogates, value)) if type(value) is list else value
