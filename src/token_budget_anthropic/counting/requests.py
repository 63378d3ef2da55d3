"""Counting a whole request, or one message's overhead."""

from collections import Counter
from typing import Any

from ..convert.messages import read_body
from ..convert.requests import parts_of
from ..convert.turn import Turn, load_messages, load_system
from ..core.errors import InputError
from ..core.messages import Label
from ..specs import Specs, chosen
from .counter import Tokenizer, check_tokenizer
from .setup import Setup, setup_of
from .tally import Tally, framing


def count_request_tokens(request: Any, *, tokenizer: Tokenizer = None, specs: Specs | None = None) -> int:
    """Return the size of a whole request body, offline."""
    return _tally(request, tokenizer, specs)[0].tokens


def token_breakdown(
    request: Any, *, tokenizer: Tokenizer = None, specs: Specs | None = None
) -> dict[str, int]:
    """Return where a request's tokens go, largest part first. The parts add up to the whole."""
    tally, turns = _tally(request, tokenizer, specs)
    shown = set(tally.prices)
    parts = Counter(tally.setup.surroundings)
    for turn in turns:
        for block in turn.blocks:
            if block.price in shown:
                parts["system" if turn.top_level else f"{turn.side} {block.data['type']}"] += (
                    block.price.tokens
                )
    parts["framing"] += tally.tokens - parts.total()
    return {part: tokens for part, tokens in parts.most_common() if tokens}


def count_anthropic_overhead(
    message: Any, tools: Any = None, *, model: str | None = None, specs: Specs | None = None
) -> int:
    """Return the tokens that the API adds around a message, plus what the tools cost."""
    setup = Setup(chosen(specs), model, tools, None)
    try:
        ((role, wire, hints),) = parts_of([message], setup.specs)
    except InputError as error:
        error.steps = ("message", *error.steps[2:])
        raise
    turn = Turn(Label("", role.name), role, wire, hints, setup.specs)
    frames = sum(block.spec.frame[setup.model.tokenizer] for block in turn.blocks)
    return (
        framing(turn, setup) + frames + sum(n for part, n in setup.surroundings.items() if part != "framing")
    )


def _tally(request: Any, tokenizer: Tokenizer, specs: Specs | None) -> tuple[Tally, list[Turn]]:
    body, system, messages = read_body(request)
    setup = setup_of(body, specs, check_tokenizer(tokenizer))
    turns = load_system(system, setup.specs) + load_messages(messages, setup.specs)
    return Tally(setup).extended(turns), turns
