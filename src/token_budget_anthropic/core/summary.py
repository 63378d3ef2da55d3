"""The strategy that replaces old messages with a summary."""

from collections.abc import Awaitable, Callable

from .errors import InputError, TokenBudgetError
from .strategies import without
from .units import Unit
from .values import at_least, describe
from .window import Strategy, Window

SUMMARY_SHARE = 0.15  # of the window, at most
PROMPT_SHARE = 0.2  # of the summariser's window, left for the caller's instructions
HEADING = "[Summary of earlier messages]\n"


def summarize(
    callback: Callable[[str], str | Awaitable[str]], max_input_tokens: int | None = None
) -> Strategy:
    """Replace the oldest units with what `callback` makes of their transcript.

    A transcript too long for `max_input_tokens`, by default the budget's own limit, is given in
    pieces, each headed by the summary so far.
    """
    if not callable(callback):
        raise InputError("must be a function from a transcript to its summary", "callback")
    if max_input_tokens is not None:
        at_least(100, max_input_tokens, "max_input_tokens")

    async def summarize(window: Window) -> list[Unit]:
        allowance = int(window.limit * SUMMARY_SHARE)
        kept = without(window, window.units, spare=allowance)
        staying = set(kept)
        rest = "\n\n".join(
            entry.transcript() for unit in window.units if unit not in staying for entry in unit.entries
        )
        room = int((max_input_tokens or window.limit) * (1 - PROMPT_SHARE))
        summary = ""
        while rest:
            so_far = _head(summary, room // 2, window) + "\n\n" if summary else ""
            piece = _head(so_far + rest, room, window)
            rest = rest[max(len(piece) - len(so_far), 1) :]
            answer = await window.wait(callback(piece))
            if not isinstance(answer, str):
                raise TokenBudgetError(f"the summariser must return a string, not {describe(answer)}")
            summary = HEADING + answer
        return [*kept, window.summary(_head(summary, allowance, window))] if summary else kept

    return summarize


def _head(text: str, room: int, window: Window) -> str:
    """Return as much of the text's start as fits in the room."""
    text = text[: room * 8]
    while text and (size := window.summary(text).tokens) > room:
        text = text[: int(len(text) * 0.95 * room / size)]
    return text
