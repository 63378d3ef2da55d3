"""JSON bodies to and from bytes. With the standard module, this is half of a long request's delay.

pydantic-core refuses half of a surrogate pair, which JavaScript writes where an app slices an emoji. The
manager repairs those, so the standard module takes such a body.
"""

import json

import pydantic_core

from ..core.values import Json, describe
from .errors import HTTPError

_MOST_VALUES = 4_000_000  # parsing holds up every thread, for a time that grows with their number


def parse(content: bytes) -> Json:
    """Return a body's JSON object, or raise the `HTTPError` that says what is wrong with it."""
    if len(content) > _MOST_VALUES and sum(map(content.count, b",[{")) > _MOST_VALUES:
        raise HTTPError(413, "body_too_large", f"the body has over {_MOST_VALUES:,} commas and brackets")
    try:
        body = pydantic_core.from_json(content, cache_strings=False)  # its cache would outlast `forget`
    except ValueError:
        body = _parse_leniently(content)
    if not isinstance(body, dict):
        raise HTTPError(400, "invalid_body", f"the body must be an object, not {describe(body)}")
    return body


def encode(body: Json) -> bytes:
    try:
        return pydantic_core.to_json(body)
    except pydantic_core.PydanticSerializationError:
        return json.dumps(body).encode()


def _parse_leniently(content: bytes) -> object:
    try:
        return json.loads(content)
    except ValueError as error:
        raise HTTPError(400, "invalid_body", f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise HTTPError(400, "invalid_body", "the body is nested too deeply") from None
