"""Counting, linting and converting a log's requests without going through their history again and again.

A request mostly repeats an earlier one. Plain turns in the shared part neither change the size of later
turns nor make them faulty, so they are left out, and the library's own functions judge the short request.
"""

import marshal
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import chain, compress, count, islice
from operator import ne
from typing import Any, Generic, NamedTuple, TypeVar

from ..core.errors import Fault, InputError
from ..core.values import Json, dig
from ..formats.protocol import Format
from ..specs import Specs

T = TypeVar("T")

_REMEMBERED = 16  # conversations that may take turns
_NEAR_THE_END = 32  # messages among which those of the last request are looked for, if the start has changed
_PLAIN_ROLES = ("user", "assistant", "tool")
_TEXT_AND_TOOLS = ("text", "tool_use", "tool_result", "toolUse", "toolResult", "json")
_THINKING = ("thinking", "redacted_thinking", "reasoningContent")
_LINKS = ("citations", "status", "caller")
_DIRECT = {"type": "direct"}  # the `caller` of an ordinary call, which links it to nothing


class _Plain(NamedTuple):
    """What a message may hold, if it is to have no bearing on other turns."""

    types: tuple[str, ...]  # of its blocks
    without: tuple[str, ...]  # keys that neither it nor its blocks may have
    at_the_end: bool  # whether the turns after those that are left out must be plain too
    drops_thinking: bool = False  # whether the user's words bear on the turns since the user last spoke

    def holds_for(self, message: Any) -> bool:
        return _role(message) in _PLAIN_ROLES and self._allows(message)

    def _allows(self, holder: Json) -> bool:
        """Return whether a message or a block has only the allowed types and keys, at every depth.

        A block of Converse has no `type`, but one key that names it and holds its fields.
        """
        content = dig(holder.get("toolResult", holder), ("content",))
        return not any(value and value != _DIRECT for value in map(holder.get, self.without)) and all(
            type(block) is dict
            and block.get("type", next(iter(block), None)) in self.types
            and self._allows(block)
            for block in (content if type(content) is list else ())
        )


# The API limits markers and images over the whole request. A compaction hides all before it from the count.
_FOR_LINT = _Plain(_TEXT_AND_TOOLS + _THINKING, without=(*_LINKS, "cache_control"), at_the_end=False)
_FOR_COUNT = _Plain(
    (*_TEXT_AND_TOOLS, *_THINKING, "image", "image_url", "cachePoint"), without=_LINKS, at_the_end=True
)


class _Earlier(NamedTuple, Generic[T]):
    request: Json
    not_plain: list[int]  # the positions of its messages that are not plain
    result: T


class _Overlap(NamedTuple):
    """A stretch of a request's messages that an earlier request had too, `shift` positions further on."""

    start: int
    end: int
    shift: int

    def length(self) -> int:
        return self.end - self.start


class _Repeat(NamedTuple, Generic[T]):
    """Two requests without the plain turns that they share, and the result for the earlier one in full."""

    earlier: Json
    later: Json
    result: T


class _Recent(Generic[T]):
    """The latest request of each recent conversation."""

    def __init__(self) -> None:
        self._requests: deque[_Earlier[T]] = deque(maxlen=_REMEMBERED)

    def evaluate(self, request: Any, plain: _Plain, evaluate: Callable[[_Repeat[T] | None], T]) -> T:
        """Return the result of `evaluate`, and remember it with the request.

        `evaluate` is given this request and the recent one most like it, both without the plain turns that
        they share. It is given None if no recent request shares enough.
        """
        messages = dig(request, ("messages",))
        if type(messages) is not list:
            return evaluate(None)
        alike = [each for each in self._requests if _model_and_keys(each.request) == _model_and_keys(request)]
        overlaps = [_overlap(each.request["messages"], messages) for each in alike]
        shared = max(overlaps, key=_Overlap.length, default=_Overlap(start=0, end=0, shift=0))
        repeat = None
        unseen = chain(range(shared.start), range(shared.end, len(messages)))
        not_plain = [at for at in unseen if not plain.holds_for(messages[at])]
        if shared.length():
            earlier = alike[overlaps.index(shared)]
            moved = (at - shared.shift for at in earlier.not_plain)
            not_plain += [at for at in moved if shared.start <= at < shared.end]
            repeat = _without_shared_turns(earlier, request, shared, not_plain, plain)
            if 2 * shared.length() >= len(earlier.request["messages"]):  # it is the same conversation
                self._requests = deque((each for each in self._requests if each is not earlier), _REMEMBERED)
        result = evaluate(repeat)
        self._requests.append(_Earlier({**request, "messages": messages[:]}, not_plain, result))
        return result


class Linter:
    def __init__(self, specs: Specs) -> None:
        self.specs, self._recent = specs, _Recent[list[Fault]]()

    def faults(self, request: Any, lint: Callable[[Any], list[Fault]], fits: bool = False) -> list[Fault]:
        """Return `lint(request)`. `fits` says that the request is known not to be too long."""

        def evaluate(repeat: _Repeat[list[Fault]] | None) -> list[Fault]:
            if repeat and not repeat.result and (fits or self._is_short(request)) and not lint(repeat.later):
                return []
            return lint(request)

        return self._recent.evaluate(request, _FOR_LINT, evaluate)

    def _is_short(self, request: Json) -> bool:
        """Return whether the request surely fits its model's window, since a token takes at least a byte."""
        window: int = self.specs.models.find(_model(request)).window
        return len(marshal.dumps(request)) < window


class TokenCounter:
    def __init__(self, specs: Specs) -> None:
        self._specs, self._recent = specs, _Recent[Counter[str]]()

    def breakdown(self, request: Any, breakdown: Callable[[Any], dict[str, int]]) -> Counter[str]:
        """Return `breakdown(request)`."""

        def evaluate(repeat: _Repeat[Counter[str]] | None) -> Counter[str]:
            try:
                if repeat:
                    return (
                        repeat.result + Counter(breakdown(repeat.later)) - Counter(breakdown(repeat.earlier))
                    )
            except InputError:
                pass  # the whole request raises it again, with the right path
            return Counter(breakdown(request))

        drops_thinking = not self._specs.models.find(_model(request)).keeps_thinking
        return self._recent.evaluate(request, _FOR_COUNT._replace(drops_thinking=drops_thinking), evaluate)


class Converter:
    """Converts requests to the shape of the Messages API. A reply begins a message in every format."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._items: list[Any] = []  # the last request's, after its system prompt
        self._messages: list[Json] = []  # what they became

    def convert(self, request: Json) -> Json:
        """Return the request in the Messages format, reusing the turns that the last request had too."""
        given = request["messages"]
        head = next((at for at, item in enumerate(given) if _role(item) not in ("system", "developer")), 0)
        items = given[head:]
        start = next(
            (at for at in range(common_prefix_length(self._items, items) - 1, 0, -1) if _is_reply(items[at])),
            0,
        )
        replies = sum(map(_is_reply, self._items[start:]))  # that the last request had from there on
        old = (at for at in reversed(range(len(self._messages))) if _is_reply(self._messages[at]))
        kept = self._messages[: next(islice(old, replies - 1, None))] if start else []
        try:
            body = self._format.read_request({**request, "messages": given[:head] + items[start:]}).body
        except InputError:
            return self._format.read_request(request).body  # which raises it with the right path
        self._items, self._messages = items, kept + body["messages"]
        return {**body, "messages": self._messages}


def common_prefix_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Return how many items two sequences start with alike."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def _role(message: Any) -> Any:
    return dig(message, ("role",))


def _is_reply(message: Any) -> bool:
    return bool(_role(message) == "assistant")


def _model(request: Any) -> str:
    return str(dig(request, ("model",)) or dig(request, ("modelId",)) or "")


def _model_and_keys(request: Json) -> tuple[object, ...]:
    """Return what two requests must have in common to be compared: the model and the top-level keys."""
    return _model(request), request.keys()


def _starts_turn(messages: list[Any], at: int) -> bool:
    return _is_reply(messages[at]) and not _is_reply(messages[at - 1])


def _user_speaks(messages: list[Any], at: int) -> bool:
    """Return whether the message answers a reply, and not with a tool's result."""
    content = dig(messages[at], ("content",))
    blocks = content if type(content) is list else ()
    has_result = any(dig(block, ("tool_use_id",)) or dig(block, ("toolResult",)) for block in blocks)
    return _role(messages[at]) == "user" and _is_reply(messages[at - 1]) and not has_result


def _overlap(old: list[Any], new: list[Any]) -> _Overlap:
    """Return the stretch of messages that two requests share.

    That is their common start or, if the start was dropped or edited, a longer stretch near the end.
    """
    prefix = _Overlap(start=0, end=common_prefix_length(old, new), shift=0)
    anchor = len(old) - 4  # the very last messages often differ by a cache marker
    if 2 * prefix.end >= len(old) or anchor < 0 or old[anchor] not in new[-_NEAR_THE_END:]:
        return prefix
    at = new.index(old[anchor], -_NEAR_THE_END)
    before, after = (
        common_prefix_length(old[:anchor][::-1], new[:at][::-1]),
        common_prefix_length(old[anchor:], new[at:]),
    )
    return max(prefix, _Overlap(start=at - before, end=at + after, shift=anchor - at), key=_Overlap.length)


def _without_shared_turns(
    earlier: _Earlier[T], request: Json, shared: _Overlap, not_plain: list[int], plain: _Plain
) -> _Repeat[T] | None:
    """Return both requests without the plain turns that they share, or None if that saves under half.

    A turn runs from a reply up to the next reply. The last shared turn is kept.
    """
    old, new = earlier.request["messages"], request["messages"]
    start = shared.start
    old_start, old_end = shared.start + shared.shift, shared.end + shared.shift

    def start_of_turn(at: int) -> int:
        return next((first for first in range(at, start, -1) if _starts_turn(new, first)), start)

    def next_turn(at: int) -> int:
        return next((first for first in range(at + 1, end) if _starts_turn(new, first)), end)

    last = shared.end - 1
    ends = ((old, old_end), (new, shared.end))
    speaks_anew = any(_user_speaks(each, at) for each, first in ends for at in range(first, len(each)))
    if plain.drops_thinking and (speaks_anew or start or old_start):
        spoke = (at for at in range(last, start, -1) if _user_speaks(new, at))
        last = next(spoke, start if speaks_anew else last)
    end = start_of_turn(last)
    ends_plainly = max(earlier.not_plain, default=0) < old_end and max(not_plain, default=0) < shared.end
    if end == start or (plain.at_the_end and not ends_plainly):
        return None
    # A turn that is not plain stays, with the next, which may hold the result of its server tool.
    kept = set(range(start, next_turn(next_turn(start))))
    for at in not_plain:
        kept.update(range(start_of_turn(at), next_turn(next_turn(at))) if start <= at < end else ())
    if 2 * (end - start - len(kept)) < len(new):
        return None
    middle = [new[at] for at in sorted(kept)]
    return _Repeat(
        {**earlier.request, "messages": old[:old_start] + middle + old[end + shared.shift :]},
        {**request, "messages": new[:start] + middle + new[end:]},
        earlier.result,
    )
