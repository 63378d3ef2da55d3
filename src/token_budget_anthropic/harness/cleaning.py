"""Removing credentials and account details from a captured sample."""

import json
import re
from typing import Any

from ..core.values import Json

_KEPT_KEYS = {
    "request": ("model", "max_tokens", "system", "tools", "tool_choice", "thinking", "messages"),
    "response": (
        *("model", "id", "type", "role", "content", "incomplete_content"),
        *("stop_reason", "stop_sequence", "stop_details", "usage", "container", "context_management"),
        "error",
    ),
}
_SECRET_KEY = re.compile(
    r"authorization.*|(x-)?api[-_]?key|(access|auth|refresh)_token|password|cookie|headers", re.I
)
_SECRET_TEXT = re.compile(r"sk-ant-[\w-]+|(?<=Bearer )[\w.~+/=-]{8,}")


def cleaned(part: str, body: Any) -> Any:
    """Return a copy with whatever looks like a credential blanked out.

    If `part` is "request" or "response", only the keys of the conversation or of the reply are kept.
    """
    if part in _KEPT_KEYS and type(body) is dict:
        body = {key: value for key, value in body.items() if key in _KEPT_KEYS[part]}
    return json.loads(_SECRET_TEXT.sub("REDACTED", json.dumps(body)), object_hook=_without_secrets)


def _without_secrets(value: Json) -> Json:
    for key, item in value.items():
        if key == "headers" and type(item) in (dict, list):
            value[key] = type(item)()
        elif type(item) is str and _SECRET_KEY.fullmatch(key):
            value[key] = "REDACTED"
    return value
