"""The strategy that replaces old messages with a summary."""

from collections.abc import Awaitable, Callable

from ..core.errors import InputError, TokenBudgetError
from ..core.values import at_least, describe
from ..model.notes import SUMMARY
from .strategies import named, without
from .units import Unit
from .window import Strategy, Window

SUMMARY_SHARE = 0.15  # of the window, at most
PROMPT_SHARE = 0.2  # of the summariser's window, left for the caller's instructions
_SHORTEST = 30  # tokens: with room for no more, the summariser is not called

Callback = Callable[[str], str | Awaitable[str]]


def summarize(callback: Callback, max_input_tokens: int | None = None) -> Strategy:
    """Replace the oldest units with what `callback` makes of their transcript.

    A transcript too long for `max_input_tokens`, by default the budget's own limit, is given in
    pieces, each headed by the summary so far.
    """
    if not callable(callback):
        raise InputError("must be a function from a transcript to its summary", "callback")
    if max_input_tokens is not None:
        at_least(100, max_input_tokens, "max_input_tokens")
    return named("summarize", _summarize, callback, max_input_tokens)


async def _summarize(callback: Callback, max_input_tokens: int | None, window: Window) -> list[Unit]:
    allowance = int(window.limit * SUMMARY_SHARE)
    kept = without(window, window.units, spare=allowance)
    staying = set(kept)
    rest = "\n\n".join(m.transcript() for unit in window.units if unit not in staying for m in unit.members)
    room = int((max_input_tokens or window.budget) * (1 - PROMPT_SHARE))
    summary = ""
    while rest and allowance > _SHORTEST:
        so_far = _head(summary, room // 2, window) + "\n\n" if summary else ""
        piece = _head(so_far + rest, room, window)
        rest = rest[max(len(piece) - len(so_far), 1) :]
        answer = await window.wait(callback(piece))
        if not isinstance(answer, str):
            raise TokenBudgetError(f"the summariser must return a string, not {describe(answer)}")
        summary = SUMMARY + answer
    return [*kept, window.summary(_head(summary, allowance, window))] if summary else kept


def _head(text: str, room: int, window: Window) -> str:
    """Return as much of the text's start as fits in the room."""
    text = text[: room * 8]
    while text and (size := window.summary(text).tokens) > room:
        text = text[: int(len(text) * 0.95 * room / size)]
    return text
