"""Parts of requests in words: what each is, what is gone, and where two requests first differ."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..core.errors import format_path
from ..core.values import as_text
from .findings import Difference
from .prompts import Prompt, PromptPart, Prompts
from .repeats import common_prefix_length
from .wording import counted, listed

_LEAD, _WIDTH = 20, 60  # characters of an excerpt: before the difference, and in all
_ABSENT = "(nothing)"


def difference(old: Any, new: Any, *steps: str | int) -> Difference:
    """Return the path at which two JSON values first differ, and an excerpt of each there.

    `steps` is the path of the values themselves.
    """
    while type(old) is type(new) and type(old) in (dict, list) and old != new:
        if type(old) is list:
            old, new = dict(enumerate(old)), dict(enumerate(new))
        step = next(key for key in [*new, *old] if key not in old or key not in new or old[key] != new[key])
        old, new, steps = old.get(step), new.get(step), (*steps, step)
    before, after = (
        value if type(value) is str else _ABSENT if value is None else as_text(value) for value in (old, new)
    )
    start = max(_common_prefix_chars(before, after) - _LEAD, 0)
    if start and (space := after.find(" ", start, start + _LEAD)) >= 0:
        start = space + 1  # so that the excerpts begin with a whole word
    return Difference(format_path(steps), excerpt(before, start), excerpt(after, start))


def part_difference(prompts: Prompts, old: Prompt, new: Prompt, at: int) -> Difference:
    """Return how two requests differ at a position.

    If only one is still in an earlier section there, such as the tools, its part was added or removed.
    """
    paths = [prompt.path(at) if at < len(prompt.parts) else None for prompt in (old, new)]
    section = min((str(path[0]) for path in paths if path), key=("tools", "system", "messages").index)
    old_part, new_part = (
        prompt.parts[at] if path and path[0] == section else None
        for prompt, path in zip((old, new), paths, strict=True)
    )
    before, after = (prompts.content(part.key) if part else None for part in (old_part, new_part))
    shown = new if new_part else old
    if old_part and new_part and old_part.type != new_part.type:  # comparing their fields would say little
        before, after = as_text(before), as_text(after)
    elif not shown.parts[at].is_in_list:
        before, after = before and before.get("text"), after and after.get("text")
    return difference(before, after, *shown.path(at))


def nearly_same(old: Any, new: Any) -> bool:
    """Return whether two values differ in no more than a tenth of their text, all in one place."""
    one, other = as_text(old), as_text(new)
    return _common_prefix_chars(one, other) + _common_prefix_chars(one[::-1], other[::-1]) >= 0.9 * max(
        len(one), len(other)
    )


def left_out(parts: Iterable[PromptPart], new: Prompt) -> str:
    """Say which of the parts a request lacks, or has in another form."""
    kept = set(new.keys)
    gone = Counter(kind_of(part) for part in parts if part.key not in kept)
    return listed([counted(number, kind) for kind, number in gone.most_common()])


def kind_of(part: PromptPart) -> str:
    """Return what a report calls a part, such as "user text" or "tool result"."""
    if part.note:
        return part.note
    if part.type == "text":
        return "reply text" if part.owner == "assistant" else "user text"
    if part.is_call or part.is_result:
        return "tool call" if part.is_call else "tool result"
    return "thinking block" if part.is_thinking else "other block"


def tool_name(prompts: Prompts, part: PromptPart) -> str:
    """Return the tool of a call or of a result."""
    call = part.key if part.is_call else part.call_key
    return excerpt(str(prompts.content(call).get("name"))) if call else "tool"


def describe(prompts: Prompts, part: PromptPart) -> tuple[str, str]:
    """Return what a part is, and a few words by which to know it. A result is known by its call."""
    if part.is_call or part.is_result:
        name = f"{tool_name(prompts, part)} {'call' if part.is_call else 'result'}"
    else:
        name = (
            {"tools": "tool definition", "system": "system prompt"}.get(part.owner)
            or part.media
            or kind_of(part)
        )
    block = prompts.content(part.call_key or part.key)
    arguments = block["input"] if type(block.get("input")) is dict else {}
    fields = [
        *arguments.values(),
        *(block.get(key) for key in ("text", "thinking", "name", "title", "content")),
    ]
    text = next(
        (field for field in fields if field and type(field) is str), as_text(arguments) if arguments else ""
    )
    text = " ".join(text[:1000].split())
    return name, excerpt(text, 0 if " " in text else max(len(text) - _WIDTH, 0))  # a path's end says most


def excerpt(text: str, start: int = 0) -> str:
    """Return one short line of the text from `start` on, with an ellipsis where more was left out."""
    words = text[start : start + _WIDTH].replace("\n", "\\n").replace("\t", "\\t")
    opening = "…" if start else ""
    closing = "…" if len(text) > start + _WIDTH else ""
    return f"{opening}{words}{closing}"


def _common_prefix_chars(one: str, other: str, step: int = 256) -> int:
    """Return how many characters two texts start with alike. Passes over equal pieces whole."""
    at = 0
    while at < len(one) and one[at : at + step] == other[at : at + step]:
        at += step
    at = min(at, len(one))
    return at + common_prefix_length(one[at : at + step], other[at : at + step])
