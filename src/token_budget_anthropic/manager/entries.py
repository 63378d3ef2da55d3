"""What a store holds of a conversation. It holds no messages, since each request brings them.

Each fact is filed under a hash of what it depends on, as in the API's prompt cache:

- a `Checkpoint`, which holds the cuts so far, under the messages that they were made from;
- a `Turn`, which holds what one exchange taught, under the messages that it sent;
- a reply's `Origin`, under its signature;
- a `LessonsEntry`, which holds what errors taught, under the conversation's name or its latest replies.

Three more entries are overwritten in place: what is known of a server (`stored_lessons.py`), the order of a
name's tools (`orders.py`), and the hashes of the prompts that a caller has lately sent under any name
(`budget/payoff.py`).
"""

import json
from collections.abc import Iterable
from functools import reduce
from itertools import groupby
from operator import or_
from typing import Any, NamedTuple

from ..budget.following import MOST_TEMPORARY
from ..budget.lessons import Lessons
from ..budget.operations import ALWAYS, Cut
from ..budget.payoff import LastRequest, Payoff
from ..budget.saving.messages import loaded_cut, saved_cut
from ..budget.state import State
from ..core.values import Json, digest
from ..counting.calibration import Calibration
from ..counting.count import Sizes
from ..model.message import Message
from ..rules.cache import with_markers_of

SHORT_KEY = 11  # characters of the hash in the keys of entries that hold no text
_CHECKSUM = 4  # characters
_UNMERGED_CUTS = 2  # the newest cuts can be undone one by one; the earlier ones only together
_SHORT_HASH = 3  # characters of each hash in `Turn.last_prefixes`
_REPLY_START = 32  # characters of its text by which a reply is recognised
_FINGERPRINT = 8  # characters of the hash that identifies a reply or a block


class Turn(NamedTuple):
    """What one exchange taught. It holds no text."""

    length: int  # of the request's list
    last_prefixes: str  # a few characters of the hash of each of its longest prefixes
    reply: list[str]  # fingerprints by which its reply is recognised in a later list
    model: str  # a hash of the request's model
    served: str | None  # the model that answered, where the request's id does not tell
    tools: str  # a hash of the tools that were counted
    calibration: list[Any]
    counters: list[int]  # `largest`, `full`, `misses` and `last_prompt` of its `Lessons`
    lessons_id: str  # of the `LessonsEntry` of a conversation with no name, if it has one
    sizes: dict[str, str]  # of the blocks that it measured; see `packed_sizes`
    checkpoint: list[Any] | None  # the position and the audience under which its cuts are filed
    marking: list[Any] | None  # a `LastRequest`

    def shared_length(self, prefixes: list[str]) -> int:
        """Return how many of its request's messages a list starts with, given the hashes of its prefixes."""
        length = self.length
        for at in range(0, len(self.last_prefixes), _SHORT_HASH):
            short_hash = self.last_prefixes[at : at + _SHORT_HASH]
            if length < len(prefixes) and prefixes[length].startswith(short_hash):
                break
            length -= 1
        return length


class Checkpoint(NamedTuple):
    """The cuts so far. No other entry holds text. This has notes, and what is left of shortened messages."""

    position: int  # the length of the prefix under which it is filed
    audience: str  # where it may hold a summary, a hash of the account, or of the system prompt and the tools
    length: int  # of the list that was cut
    last_changed: int  # the length of the shortest prefix that has every message that a cut changed
    cuts: list[Json]
    is_deep: bool  # whether it adds a cut of whole messages, which is costly to make again
    earlier: list[list[Any]]  # the key and `is_deep` of each earlier checkpoint that is still kept

    def suits_length(self, length: int) -> bool:
        """Tell whether a list of this length can use these cuts.

        A list that is shorter than the one that was cut can, unless a cut changed its last two messages.
        """
        return length >= self.length or self.last_changed <= length - 2


class LessonsEntry(NamedTuple):
    """What errors have taught of one conversation. It holds no text."""

    lessons: Json  # see `packed_lessons`
    pointers: list[str]  # the keys of the entries that hold its id, oldest first


# It is part of each checksum, so an entry of another version is a miss.
_STORED = (Turn, Checkpoint, LessonsEntry, Cut, Lessons, Calibration, LastRequest, Payoff)
_VERSION = digest([3, *(kind._fields for kind in _STORED)])


def packed_lessons(lessons: Lessons) -> Json:
    """Return what errors have taught of a conversation, which is as a rule nothing.

    The server's facts have their own entry, and the counters that each reply moves are in its `Turn`.
    """
    blank = Lessons(model=lessons.model, largest=lessons.largest)
    from_errors = lessons._replace(facts={}, full=False, misses=0, last_prompt=0)
    if from_errors == blank:
        return {}
    return {
        name: value for name, value in from_errors._asdict().items() if value != Lessons._field_defaults[name]
    }


def unpacked_lessons(packed: Json, counters: Lessons) -> Lessons:
    """Return what `packed_lessons` gave, together with the counters of a turn."""
    return counters._replace(**packed)._replace(largest=max(counters.largest, packed.get("largest", 0)))


def packed_sizes(sizes: Sizes) -> dict[str, str]:
    """Return, for each tokenizer, a word for each block: the start of its digest, and then its tokens."""
    words: dict[str, list[str]] = {}
    for name, (tokens, tokenizer) in sizes.items():
        words.setdefault(tokenizer, []).append(f"{name[:_FINGERPRINT]}{tokens}")
    return {tokenizer: " ".join(each) for tokenizer, each in words.items()}


def unpacked_sizes(turns: Iterable[Turn], messages: list[Message]) -> Sizes:
    """Return the sizes that these turns have measured of these messages' blocks."""
    wanted = {
        word[:_FINGERPRINT]: (int(word[_FINGERPRINT:]), tokenizer)
        for turn in turns
        for tokenizer, words in turn.sizes.items()
        for word in words.split()
    }
    sizes: Sizes = {}
    for block in (block for message in reversed(messages) for block in message.blocks):
        if not wanted:
            break
        if size := wanted.pop(block.digest[:_FINGERPRINT], None):
            sizes[block.digest] = size
    return sizes


def last_prefixes(prefixes: list[str]) -> str:
    """Return `Turn.last_prefixes`: the start of each of the longest prefixes' hashes, longest first."""
    longest = prefixes[1:][-MOST_TEMPORARY:]  # the first is the empty prefix
    return "".join(prefix[:_SHORT_HASH] for prefix in reversed(longest))


def encode(value: Any) -> str:
    """Return an entry as a store holds it: a checksum, and then its JSON."""
    text = json.dumps(value, separators=(",", ":"))
    return digest(_VERSION + text)[:_CHECKSUM] + text


def decode(entry: str | None) -> Any:
    """Return an entry's value, or None if it is absent, damaged, or of another version."""
    if not entry or entry[:_CHECKSUM] != digest(_VERSION + entry[_CHECKSUM:])[:_CHECKSUM]:
        return None
    return json.loads(entry[_CHECKSUM:])


def saved_cuts(state: State) -> list[Json]:
    """Return the state's cuts with the old ones merged, which leaves out the notes that were replaced."""
    cuts = state.history.cuts
    old = [] if state.lessons.trial else cuts[:-_UNMERGED_CUTS]  # a trial refers to cuts by their number
    runs = groupby(old, key=lambda cut: (cut.after == ALWAYS, cut.guess))
    merged = [_merged_cut([*run], state) for _, run in runs]
    return [saved_cut(cut, state) for cut in merged + cuts[len(old) :]]


def _merged_cut(cuts: list[Cut], state: State) -> Cut:
    """Return one cut with the same effect as these cuts in a row."""
    versions = reduce(or_, (cut.versions for cut in cuts))
    return cuts[-1]._replace(
        versions={id: each for id, each in versions.items() if each or id in state.history.messages},
        strategy=next((cut.strategy for cut in reversed(cuts) if cut.strategy), None),
        spent=next((cut.spent for cut in reversed(cuts) if cut.spent), None),
    )


def loaded_cuts(checkpoint: Checkpoint, state: State, first_order: int) -> list[Cut]:
    """Return a checkpoint's cuts, set to be undone only if the prefix that it is filed under changes.

    `first_order` is the order of the first message after the system prompt.
    """
    cuts = [loaded_cut(saved, state) for saved in checkpoint.cuts]
    for cut in cuts:
        for id, version in cut.versions.items():
            stored = state.history.messages.get(id)
            if version and stored and "marker" in version.traits | stored.traits:
                # The app may have moved its cache markers since.
                cut.versions[id] = with_markers_of(version, stored)
    last_order = first_order + checkpoint.position - 1
    return [cut._replace(after=min(cut.after, last_order)) for cut in cuts]


def expected_fingerprints(reply: Message, request: list[Message]) -> list[str]:
    """Return short hashes by which to recognise a new reply when it comes back in the app's next list.

    They cover its first tool call's id, or else the start of its text, which an app may join to its prefill.
    """
    if by_call := _call_fingerprint(reply):
        return by_call
    first_text = _texts(reply)[:1]
    fingerprints = [_text_fingerprint(first_text)]
    if request and request[-1].side == "assistant":
        fingerprints.append(_text_fingerprint(_texts(request[-1]) + first_text))
    return fingerprints


def fingerprints_of(reply: Message) -> set[str]:
    """Return the short hashes of a reply in an app's list, for comparing with `expected_fingerprints`."""
    texts = _texts(reply)
    return {*_call_fingerprint(reply), _text_fingerprint(texts[:1]), _text_fingerprint(texts[:2])}


def _call_fingerprint(reply: Message) -> list[str]:
    """Return a list with a hash of the first tool call's id, or an empty list if there is no call."""
    return [digest(block.call)[:_FINGERPRINT] for block in reply.blocks if block.call][:1]


def _texts(reply: Message) -> list[str]:
    return [block.text or "" for block in reply.blocks if block.spec.prose]


def _text_fingerprint(texts: Iterable[str]) -> str:
    """Return a hash of the start of the joined texts, without their whitespace."""
    return digest("".join("".join(texts).split())[:_REPLY_START])[:_FINGERPRINT]
