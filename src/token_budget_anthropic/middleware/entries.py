"""A conversation's state as an entry in a store. It holds no messages, since each request brings them."""

import json
from functools import reduce
from itertools import takewhile
from operator import or_

from ..budget.following import follow, gist
from ..budget.records import ALWAYS
from ..budget.saved_messages import loaded_cut, saved_cut
from ..budget.saving import apply_learned, saved_learning
from ..budget.state import State
from ..core.values import Json, digest
from ..model.frozen import derived
from ..model.message import Message, Origin

_VERSION = "1"  # an entry of another version is a miss
_SEPARATE = 2  # the newest cuts can be undone one by one; the earlier ones only together


def entry_of(state: State, first_reply: int) -> str:
    history = state.history
    undoable = [at for at, cut in enumerate(history.cuts) if cut.after != ALWAYS]
    last = max(undoable[:-_SEPARATE], default=-1)
    old, cuts = history.cuts[: last + 1], history.cuts[last + 1 :]
    if old:
        merged = old[-1]._replace(versions=reduce(or_, (cut.versions for cut in old)))
        cuts = [*(cut for cut in old if cut.after == ALWAYS), merged, *cuts]
    sent = {block.digest for message in history.live for block in message.blocks}
    entry = {
        "first_reply": first_reply,
        "messages": [*map(_name, history.messages.values())],
        "origins": {gist(m)[0]: m.origin for m in history.messages.values() if m.origin},
        "models": [state.settings.options.get("model"), state.settings.model_id],
        "cuts": [saved_cut(cut, state) for cut in cuts],
        **saved_learning(state, sent),
    }
    text = json.dumps(entry, separators=(",", ":"))
    return digest(_VERSION + text) + text


def resume(state: State, body: Json, entry: str) -> tuple[State, int, int]:
    """Make a state with no cuts follow a request, with what an entry knows of the start that they share.

    Return it, the entry's `first_reply`, and how far the request goes before it departs from the entry.
    """
    check, text = entry[:16], entry[16:]
    if check != digest(_VERSION + text):
        raise ValueError("the entry is damaged, or of another version")
    saved = json.loads(text)
    follow(state, body, {name: Origin(*origin) for name, origin in saved["origins"].items()})
    messages = [*state.history.messages.values()]
    pairs = zip(map(_name, messages), saved["messages"], strict=False)
    kept = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    known = {message.id for message in messages[:kept]}
    for cut in saved["cuts"]:
        if cut["after"] == ALWAYS:
            cut["versions"] = {id: version for id, version in cut["versions"].items() if id in known}
        if cut["after"] < kept:
            state.apply(loaded_cut(cut, state))
    asked, served = saved["models"]
    if asked == state.settings.options.get("model") and served != asked:
        state.apply(state.settings.changed(model=served))
    apply_learned(saved, state, same_model=asked == state.settings.options.get("model"))
    return state, saved["first_reply"], len(messages) if kept >= len(saved["messages"]) - 1 else kept


@derived
def _name(message: Message) -> str:
    """A new system prompt takes the place of the old one, so all have one name."""
    return "" if message.top_level else digest(message.digest)
