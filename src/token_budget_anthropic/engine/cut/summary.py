"""The strategies that replace old messages with a summary."""

from collections.abc import Awaitable, Callable, Iterable

from ...core.errors import InputError, TokenBudgetError
from ...core.values import Json, at_least, describe, dig, expect, omit, plain
from ...counting.settings import Settings
from ...model.notes import summary_text
from ..calls import is_typed, speech
from . import tuning
from .strategies import drop_until_target, named
from .units import Unit
from .window import Strategy, Window

_SHORTEST_SUMMARY = 100  # tokens: with no more room than this, the summariser is not called
_MOST_CHARACTERS_PER_TOKEN = 8  # so that a long text need not all be counted
_LONGEST_MESSAGE = 2  # characters of one message's transcript, for each token of the budget

INSTRUCTION = (
    "The older messages above are about to be removed. Summarise the conversation so that you can carry on"
    " without them: what the user asked for and ruled out, what you found, what you changed and where, and"
    " what is left to do. Answer with the summary alone, and call no tool."
)

Answer = str | Awaitable[str]


def summarize(callback: Callable[[str], Answer], max_input_tokens: int | None = None) -> Strategy:
    """Replace the oldest units with what `callback` makes of their transcript.

    A transcript too long for `max_input_tokens`, by default the budget's own limit, is given in
    pieces, each headed by the summary so far.
    """
    if not callable(callback):
        raise InputError("must be a function from a transcript to its summary", "callback")
    if max_input_tokens is not None:
        at_least(100, max_input_tokens, "max_input_tokens")
    return named("summarize", _summarize, callback, max_input_tokens)


async def _summarize(callback: Callable[[str], Answer], most: int | None, window: Window) -> list[Unit]:
    """Summarise the oldest units, giving `callback` their transcript in pieces of up to `most` tokens."""
    kept, allowance = _room_for_summary(window, window.units)
    if not allowance:
        return kept
    rest, summary = _transcript(window, set(kept)), ""
    room = int((most or window.budget) * (1 - tuning.SUMMARY_PROMPT_SHARE))
    while rest:
        so_far = summary_note(summary, room // 2, window) + "\n\n" if summary else ""
        piece = _start_that_fits(so_far + rest, room, window)
        rest = rest[max(len(piece) - len(so_far), 1) :]
        if not (summary := await _await_summary(callback(piece), window)):
            return [*window.units]
    return [*kept, window.summary(summary_note(summary, allowance, window))]


def summarize_cached(callback: Callable[[Json], Answer], instruction: str = INSTRUCTION) -> Strategy:
    """Like `summarize`, but `callback` is given a request, which the API reads from its cache.

    That is the last request as it was sent, with the instruction as one more user message.
    """
    if not callable(callback):
        raise InputError("must be a function from a request to its summary", "callback")
    if not expect(instruction, str, "instruction").strip():
        raise InputError("must not be blank", "instruction")
    return named("summarize_cached", _summarize_cached, callback, instruction)


async def _summarize_cached(
    callback: Callable[[Json], Answer], instruction: str, window: Window
) -> list[Unit]:
    history, last = window.history.last_request()
    settings = window.history.settings
    request = plain(_options_for_plain_text(settings)) | history
    if settings.model_id:
        request["model"] = settings.model_id
    kept, allowance = _room_for_summary(
        window, (unit for unit in window.units if last and unit.members[-1].order <= last.order)
    )
    if not allowance:
        return kept
    request["messages"].append({"role": "user", "content": instruction})
    summary = await _await_summary(callback(request), window)
    return [*kept, window.summary(summary_note(summary, allowance, window))] if summary else [*window.units]


def _room_for_summary(window: Window, candidates: Iterable[Unit]) -> tuple[list[Unit], int]:
    """Return the units that stay, and the tokens for a summary of the others: 0 if none is to be written."""
    allowance = int(window.limit * tuning.SINGLE_SUMMARY_SHARE)
    kept = drop_until_target(window, candidates, spare=allowance)
    is_needed = len(kept) < len(window.units) and allowance > _SHORTEST_SUMMARY
    return kept, (allowance if is_needed else 0)


def _transcript(window: Window, staying: set[Unit]) -> str:
    """Return a transcript of the units that go, before any clearing, and what the user typed in between."""
    last = max(at for at, unit in enumerate(window.units) if unit not in staying)
    texts, half = [], _LONGEST_MESSAGE * window.budget // 2
    for unit in window.units[: last + 1]:
        if unit in staying:
            included = [speech(message) or message for message in unit.members if is_typed(message)]
        else:
            included = [
                message if message.note else window.stored.get(message.id, message)
                for message in unit.members
            ]
        texts += [message.transcript() for message in included]
    return "\n\n".join(
        text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}" for text in texts
    )


async def _await_summary(given: Answer, window: Window) -> str:
    """Return the text that a summariser gave, stripped. The caller takes an empty one for no summary."""
    answer = await window.wait(given)
    if not isinstance(answer, str):
        raise TokenBudgetError(f"the summariser must return a string, not {describe(answer)}")
    return answer.strip()


def summary_note(summary: str, room: int, window: Window) -> str:
    """Return the text of a summary's note, with as much of the summary as fits in the room."""
    start = _start_that_fits(summary, room - window.summary(summary_text("…")).tokens, window)
    return summary_text(start if start == summary else start + "…")


def _start_that_fits(text: str, room: int, window: Window) -> str:
    """Return as much of the text's start as fits in the room."""
    text = text[: max(room, 0) * _MOST_CHARACTERS_PER_TOKEN]
    while text and (size := window.summary(text).tokens) > room:
        text = text[: int(len(text) * 0.95 * room / size)]  # aim a little low, to save another round
    return text


def _options_for_plain_text(settings: Settings) -> Json:
    """Return the request's options, less any that force a tool call or JSON."""
    kept = settings.specs.api["options"]["kept"]
    options = {key: value for key, value in settings.options.items() if key in kept}
    if dig(options, ("tool_choice", "type")) in ("any", "tool"):
        del options["tool_choice"]
    if dig(options, ("output_config", "format")):
        options["output_config"] = omit(options["output_config"], "format")
    return omit(options, "output_format")
