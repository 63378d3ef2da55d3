"""A conversation's state as an entry in a store. It holds no messages, since each request brings them."""

import json
from functools import reduce
from itertools import takewhile
from operator import or_

from ..budget.following import follow, gist
from ..budget.operations import ALWAYS
from ..budget.saving.messages import loaded_cut, saved_cut
from ..budget.saving.state import apply_learned, saved_learning
from ..budget.state import State
from ..core.values import Json, digest
from ..model.frozen import derived
from ..model.message import Message, Origin
from .trail import Trail

_VERSION = "2"  # an entry of another version is a miss
_SEPARATE = 2  # the newest cuts can be undone one by one; the earlier ones only together


def entry_of(state: State, trail: Trail) -> str:
    history = state.history
    undoable = [at for at, cut in enumerate(history.cuts) if cut.after != ALWAYS]
    last = max(undoable[:-_SEPARATE], default=-1)
    old, cuts = history.cuts[: last + 1], history.cuts[last + 1 :]
    if old:
        merged = old[-1]._replace(versions=reduce(or_, (cut.versions for cut in old)))
        cuts = [*(cut for cut in old if cut.after == ALWAYS), merged, *cuts]
    entry = {
        "trail": trail,
        "messages": [*map(_name, history.messages.values())],
        "origins": {gist(m)[0]: m.origin for m in history.messages.values() if m.origin},
        "models": [state.settings.options.get("model"), state.settings.model_id],
        "cuts": [saved_cut(cut, state) for cut in cuts],
        **saved_learning(state, state.live_sizes()),
    }
    text = json.dumps(entry, separators=(",", ":"))
    return digest(_VERSION + text) + text


def check_of(entry: str) -> str:
    """Return the hash with which an entry starts."""
    return entry[:16]


def resume(state: State, body: Json, entry: str) -> tuple[State, Trail, int]:
    """Make a state with no cuts follow a request, with what an entry knows of the start that they share.

    Return it, the entry's trail, and how far the request goes before it departs from the entry.
    """
    text = entry.removeprefix(check := check_of(entry))
    if check != digest(_VERSION + text):
        raise ValueError("the entry is damaged, or of another version")
    saved = json.loads(text)
    follow(state, body, {name: Origin(*origin) for name, origin in saved["origins"].items()})
    messages = [*state.history.messages.values()]
    pairs = zip(map(_name, messages), saved["messages"], strict=False)
    kept = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    known, is_sound = {_stem(message.id) for message in messages[:kept]}, True
    for cut in saved["cuts"]:
        versions = {id: version for id, version in cut["versions"].items() if _stem(id) in known}
        if cut["after"] != ALWAYS:  # it goes with any message that it changed, and the later ones with it
            is_sound = is_sound and cut["after"] < kept and len(versions) == len(cut["versions"])
        if is_sound or cut["after"] == ALWAYS:
            state.apply(loaded_cut(cut | {"versions": versions}, state))
    trail = Trail(*saved["trail"])
    state.ending = trail.ending(state, kept) or 0
    asked, served = saved["models"]
    if asked == state.settings.options.get("model") and served != asked:
        state.apply(state.settings.changed(model=served))
    apply_learned(saved, state, same_model=asked == state.settings.options.get("model"))
    return state, trail, len(messages) if kept >= len(saved["messages"]) - 1 else kept


def _stem(id: str) -> str:
    """A note's id starts with that of the message that it follows."""
    return id.partition("+")[0]


@derived
def _name(message: Message) -> str:
    """A new system prompt takes the place of the old one, so all have one name."""
    return "" if message.top_level else digest(message.digest)
