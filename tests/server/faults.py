"""Faults that nobody could foresee from the request. Add what these return to `Server.faults`.

A fault is any function that takes a request and may raise `Refused`.
"""

import re

from .reading import THINKING, Refused, placed
from .rules import encoded


def refuses(is_bad, wording, status=400, code=None):
    """Refuse a request with a block for which `is_bad` holds. `{path}` in the wording names the first.

    With a `code`, the error's details give the paths of them all.
    """

    def fault(request):
        if paths := [path for path, block in placed(request) if is_bad(block)]:
            plain = [re.sub(r"(\d)\.\w+\.content\.", r"\1.content.", path) for path in paths]
            details = {"error_code": code, "paths": plain} if code else {}
            raise Refused(wording.replace("{path}", paths[0]), status, **details)

    return fault


def _has_source(field, value):
    return lambda block: block["type"] in ("image", "document") and block["source"].get(field) == value


def unfetchable(url, named=True):
    """A link that is dead. Unless `named`, the refusal does not say which."""
    wording = "Unable to download the file. Please verify the URL and try again."
    return refuses(_has_source("url", url), wording, code="media_download_failed" if named else None)


def corrupt(image, named=True):
    """An image whose header is sound."""
    is_bad = _has_source("data", image["source"]["data"])
    return refuses(is_bad, "Could not process image", code="media_processing_failed" if named else None)


def deleted(file_id):
    return refuses(_has_source("file_id", file_id), f"File not found: {file_id}", 404)


def undecryptable(id, wording="{path}: Invalid `encrypted_content` in `search_result` block"):
    """The result of the server call with this id."""
    return refuses(lambda block: block.get("tool_use_id") == id, wording)


def stray(kind, field):
    """A field that the API takes and this platform does not."""
    wording = f"{{path}}.{kind}.{field}: Extra inputs are not permitted"
    return refuses(lambda block: block["type"] == kind and field in block, wording)


def stale(signatures, wording):
    """Thinking with one of these signatures."""
    return refuses(lambda block: block["type"] in THINKING and block.get("signature") in signatures, wording)


def byte_limit(most, wording="Request exceeds the maximum size", status=413, body=None):
    """A gateway with a limit of its own. `{size}` and `{most}` in the wording are filled in."""

    def fault(request):
        if (size := len(encoded(request))) > most:
            raise Refused(wording.format(size=size, most=most), status, body)

    return fault


def image_limit(most, wording="Too much media: 0 document pages + {size} images > {most}"):
    def fault(request):
        if (size := sum(block["type"] == "image" for _, block in placed(request))) > most:
            raise Refused(wording.format(size=size, most=most))

    return fault


def in_turn(*errors):
    """Fail once with each error, and then no more. None lets a request pass."""
    left = list(errors)

    def fault(_):
        if left and (error := left.pop(0)):
            raise error

    return fault


def no_markers(wording, status=400, where=lambda request: request):
    """A server without a prompt cache, or one that takes no marker in what `where` picks from a request."""

    def fault(request):
        if b'"cache_control"' in encoded({"part": where(request)}):
            raise Refused(wording, status)

    return fault
