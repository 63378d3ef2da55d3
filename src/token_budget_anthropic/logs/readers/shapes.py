"""Telling by its shape which API a reply or an event belongs to, and naming shapes that we cannot read."""

from typing import Any

from ...core.values import dig

_EVENTS = ("message_start", "message_delta", "message_stop", "ping", "content_block_")
_CONVERSE_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop"}
_CONVERSE_EVENTS |= {"messageStop", "metadata"}

# Entries that users are likely to bring, and that we cannot read, by the keys that they all have.
_FOREIGN = {
    "Google's Gemini API": [{"contents"}, {"candidates"}, {"role", "parts"}],
    "OpenAI's Responses API": [{"model", "input"}, {"object", "output"}],
    "a Codex session": [{"type", "payload"}],
    "an OpenTelemetry trace": [{"resourceSpans"}, {"attributes", "context"}],
}


def reply_format(body: Any) -> str | None:
    """Return the format of a reply or of a list of events. It is None for an error, and for anything else."""
    if type(body) is list:
        return next(filter(None, map(event_format, body[:3])), None)
    if type(body) is not dict:
        return None
    if "choices" in body:
        return "openai"
    if "stopReason" in body or dig(body, ("output", "message")):
        return "converse"
    counts = body["usage"] if type(body.get("usage")) is dict else {}
    if "prompt_tokens" in counts or "inputTokens" in counts:
        return "openai" if "prompt_tokens" in counts else "converse"
    has_figures = counts.keys() & {"input_tokens", "output_tokens", "cache_read_input_tokens"}
    is_message = has_figures or type(body.get("content")) is list or body.get("role") == "assistant"
    return "anthropic" if is_message and not foreign_name(body) else None


def event_format(event: Any) -> str | None:
    """Return the format of a stream's event, or None if the value is no event."""
    if type(event) is not dict:
        return None
    if str(event.get("type")).startswith(_EVENTS):
        return "anthropic"
    if type(choices := event.get("choices")) is list and not any(dig(c, ("message",)) for c in choices):
        return "openai"
    return "converse" if len(event) == 1 and event.keys() <= _CONVERSE_EVENTS else None


def foreign_name(entry: Any) -> str:
    """Name what wrote an entry that we cannot read, if that is known."""
    keys = entry.keys() if type(entry) is dict else set()
    return next((name for name, signs in _FOREIGN.items() if any(keys >= sign for sign in signs)), "")


def unknown_shape(entry: Any) -> str:
    """Say what an entry or a body is, as far as that can be told."""
    if name := foreign_name(entry):
        return f"it is in the shape of {name}, which cannot be read"
    if type(entry) is dict and entry:
        return f"its keys are {', '.join(f'{key!s:.30}' for key in list(entry)[:6])}"
    return f"it starts with {str(entry)[:30]!r}"
