"""Counting a whole request, or one message's overhead."""

from collections import Counter
from typing import Any

from ..core.errors import InputError
from ..formats.anthropic.conversion import parts_of
from ..formats.anthropic.loading import load_messages, load_system
from ..formats.anthropic.messages import read_body
from ..formats.protocol import find_format
from ..model.message import Label, Message
from ..specs import Specs, specs_or_default
from .count import Count, framing
from .estimator import Tokenizer
from .settings import Settings, settings_in


def count_request_tokens(
    request: Any, *, format: str = "anthropic", tokenizer: Tokenizer = None, specs: Specs | None = None
) -> int:
    """Estimate a request body's input tokens, without calling the API."""
    settings, messages = _read(request, format, tokenizer, specs_or_default(specs))
    tokens, _ = Count(settings, {}, messages).read()
    return tokens


def token_breakdown(
    request: Any,
    *,
    format: str = "anthropic",
    tokenizer: Tokenizer = None,
    specs: Specs | None = None,
    known_texts: dict[int, int] | None = None,
) -> dict[str, int]:
    """Return where a request's tokens go, largest part first. The parts add up to the whole.

    Calls that share one `known_texts`, and so one `tokenizer`, do not count the same text twice.
    """
    settings, messages = _read(request, format, tokenizer, specs_or_default(specs))
    if known_texts is not None:
        settings.estimator = settings.estimator.with_text_cache(known_texts)
    count = Count(settings, {}, messages)
    total, _ = count.read()
    parts = Counter(settings.overhead_by_cause)
    for message in messages:
        for block in filter(count.shown.__contains__, message.blocks):
            part = "system" if message.top_level else f"{message.side} {block.data['type']}"
            parts[part] += count.shown[block]
    parts["framing"] += total - parts.total()
    return {part: tokens for part, tokens in parts.most_common() if tokens}


def count_anthropic_overhead(
    message: Any, tools: Any = None, *, model: str | None = None, specs: Specs | None = None
) -> int:
    """Return the tokens that the API adds around a message, plus what the tools cost."""
    settings = Settings(specs, model=model, tools=tools)
    try:
        ((role, wire, hints),) = parts_of([message], settings.specs)
    except InputError as error:
        error.steps = ("message", *error.steps[2:])
        raise
    loaded = Message(Label("", role.name), wire, hints, settings.specs)
    frames = sum(settings.estimator.own(block.spec.frame) for block in loaded.blocks)
    return framing(loaded, settings) + frames + settings.overhead - settings.overhead_by_cause["framing"]


def _read(request: Any, format: str, tokenizer: Tokenizer, specs: Specs) -> tuple[Settings, list[Message]]:
    """Return the settings of a request body, and its messages with the system prompt first."""
    converted = find_format(format, specs).read_request(request)
    with converted.locating_errors():
        body, system, raw_messages = read_body(converted.body)
        settings = Settings(specs, tokenizer=tokenizer, **settings_in(body, specs))
        messages = load_system(system, specs) + load_messages(raw_messages, specs)
    return settings, messages
