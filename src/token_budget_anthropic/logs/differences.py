"""Parts of requests in words: what each is, what is gone, and where two requests first differ."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..core.errors import format_path
from ..core.values import as_text
from .prompts import Part, Prompt, Prompts
from .repeats import common_length
from .wording import counted, listed

_LEAD, _WIDTH = 20, 60  # characters of an excerpt: before the difference, and in all
_ABSENT = "(nothing)"


class Difference(NamedTuple):
    path: str
    before: str
    after: str


def difference(old: Any, new: Any, *steps: str | int) -> Difference:
    """Return the path at which two JSON values first differ, and an excerpt of each there.

    `steps` is the path of the values themselves.
    """
    while type(old) is type(new) and type(old) in (dict, list) and old != new:
        if type(old) is list:
            old, new = dict(enumerate(old)), dict(enumerate(new))
        step = next(key for key in [*new, *old] if key not in old or key not in new or old[key] != new[key])
        old, new, steps = old.get(step), new.get(step), (*steps, step)
    texts = [
        value if type(value) is str else _ABSENT if value is None else as_text(value) for value in (old, new)
    ]
    start = max(_same_start(texts[0], texts[1]) - _LEAD, 0)
    if start:
        start = texts[1].find(" ", start, start + _LEAD) + 1 or start
    return Difference(format_path(steps), *(excerpt(text, start) for text in texts))


def part_difference(prompts: Prompts, old: Prompt, new: Prompt, at: int) -> Difference:
    """Compare the parts at a position. If one belongs to an earlier section, it was added or removed."""
    sides = [(prompt, prompt.path(at)) for prompt in (old, new) if at < len(prompt.parts)]
    section = min((str(path[0]) for _, path in sides), key=("tools", "system", "messages").index)
    held = {id(prompt): prompt.parts[at] for prompt, path in sides if path[0] == section}
    values = [prompts.content(held[id(prompt)].key) if id(prompt) in held else None for prompt in (old, new)]
    path = [path for _, path in sides if path[0] == section][-1]
    if len({part.type for part in held.values()}) > 1:  # comparing their fields would say little
        return difference(*map(as_text, values), *path)
    if not list(held.values())[-1].listed:
        values = [value and value.get("text") for value in values]
    return difference(values[0], values[1], *path)


def nearly_same(old: Any, new: Any) -> bool:
    """Return whether two values differ in no more than a tenth of their text, all in one place."""
    one, other = as_text(old), as_text(new)
    return _same_start(one, other) + _same_start(one[::-1], other[::-1]) >= 0.9 * max(len(one), len(other))


def left_out(parts: Iterable[Part], new: Prompt) -> str:
    """Say which of the parts a request lacks, or has in another form."""
    kept = set(new.keys)
    gone = Counter(kind_of(part) for part in parts if part.key not in kept)
    return listed([counted(number, kind) for kind, number in gone.most_common()])


def kind_of(part: Part) -> str:
    """Return what a report calls a part, such as "user text" or "tool result"."""
    if part.type == "text":
        return "reply text" if part.owner == "assistant" else "user text"
    if part.is_call or part.is_result:
        return "tool call" if part.is_call else "tool result"
    return "thinking block" if part.is_thinking else "other block"


def tool_name(prompts: Prompts, part: Part) -> str:
    """Return the tool of a call or of a result."""
    call = part.key if part.is_call else part.call
    return excerpt(str(prompts.content(call).get("name"))) if call else "tool"


def describe(prompts: Prompts, part: Part) -> tuple[str, str]:
    """Return what a part is, and a few words by which to know it. A result is known by its call."""
    if part.is_call or part.is_result:
        name = f"{tool_name(prompts, part)} {'call' if part.is_call else 'result'}"
    else:
        name = (
            {"tools": "tool definition", "system": "system prompt"}.get(part.owner)
            or part.media
            or kind_of(part)
        )
    block = prompts.content(part.call or part.key)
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
    return f"{'…' * bool(start)}{words}{'…' * (len(text) > start + _WIDTH)}"


def _same_start(one: str, other: str, step: int = 256) -> int:
    """Return how many characters two texts start with alike. Passes over equal pieces whole."""
    at = 0
    while at < len(one) and one[at : at + step] == other[at : at + step]:
        at += step
    at = min(at, len(one))
    return at + common_length(one[at : at + step], other[at : at + step])
