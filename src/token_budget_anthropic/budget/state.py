"""Saving a conversation as a JSON value, and loading it. `docs/saving.md` describes the format."""

from itertools import pairwise
from typing import Any

from ..convert.given import read_label
from ..convert.hints import hints_in
from ..convert.turn import Seen, Turn, load_content
from ..core.buffer import Change
from ..core.errors import InputError
from ..core.messages import Label
from ..core.shapes import NULL, check_at
from ..core.units import order_of
from ..core.values import Json, expect, plain
from ..counting.counter import Price
from ..counting.meter import Meter
from ..specs import Specs, default_specs
from .conversation import Conversation, Refusals
from .provenance import Sent
from .watch import Watch

FORMAT = 1

_COUNT, _POSITIVE, _NUMBER = range(10**12), range(1, 10**12), (int, float)
_MESSAGE = {
    **{"id": str, "role": str, "content": (str, list), "order": _COUNT},
    **{"name?": str, "pinned?": bool, "priority?": _NUMBER, "tool_call_id?": str, "metadata?": dict},
    "original?": (str, [dict]),
    "seen?": {"prefix": str, "sources": {str: str}},
    "prices?": [(NULL, {"scale": _NUMBER, "measured": ({"old", "new"}, NULL)})],
}
_SHAPE = {
    "format": int,
    "settings": {
        **{"max_tokens": (_POSITIVE, NULL), "reserve": _COUNT, "model": (str, NULL), "tools": (list, NULL)},
        "tokenizer": ({"exact"}, NULL),
    },
    "needs": [{"strategy", "tokenizer", "specs"}],
    "messages": [_MESSAGE],
    "live": [(str, _MESSAGE)],
    "changes": {str: {"action": {"evicted", "shortened"}, "reason": str}},
    "added": _COUNT,
    "strategy_applied": (str, NULL),
    "meter": {"hidden": range(-(10**12), 10**12), "error": _NUMBER, "anchored": bool},
    "refusals": {"window": (_POSITIVE, NULL), "reserve": _COUNT, "bytes": (_COUNT, NULL), "binds": bool},
    "watch": {"full": bool, "misses": _COUNT, "last_prompt": _COUNT},
    "sent": (
        NULL,
        {"since": _COUNT, "model": (str, NULL), "used": int, "prefix": str, "sources": {str: [str]}},
    ),
}


def save(conversation: Conversation) -> Json:
    conversation.stamp()
    setup, buffer, sent = conversation.setup, conversation.buffer, conversation.sent
    unsaved = {
        "strategy": conversation.strategy is not None,
        "tokenizer": callable(setup.tokenizer),
        "specs": setup.specs is not default_specs(),
    }
    return {
        "format": FORMAT,
        "settings": {
            "max_tokens": conversation.max_tokens,
            "reserve": conversation.reserve,
            "model": setup.model_id,
            "tools": plain(setup.tools),
            "tokenizer": None if unsaved["tokenizer"] else setup.tokenizer,
        },
        "needs": [name for name, needed in unsaved.items() if needed],
        "messages": list(map(_record, buffer.stored.values())),
        "live": [t.label.id if buffer.stored.get(t.label.id) is t else _record(t) for t in buffer.live],
        "changes": {
            id: {"action": action, "reason": reason} for id, action, reason in buffer.changes.values()
        },
        "added": buffer.added,
        "strategy_applied": conversation.strategy_applied,
        "meter": dict(vars(conversation.meter)),
        "refusals": dict(vars(conversation.refusals)),
        "watch": dict(vars(conversation.watch)),
        "sent": sent
        and {
            "since": sent.since,
            "model": sent.model,
            "used": sent.used,
            "prefix": sent.prefix,
            "sources": plain(sent.sources),
        },
    }


def _record(turn: Turn) -> Json:
    defaults = Label._field_defaults
    record = {key: value for key, value in turn.label._asdict().items() if defaults.get(key, ...) != value}
    record |= {"order": turn.order, "content": plain(turn.wire)}
    if turn.label.metadata is not None:
        record["metadata"] = plain(turn.label.metadata)
    if turn.original is not None:
        record["original"] = plain(turn.original)
    if turn.seen:
        record["seen"] = {"prefix": turn.seen.prefix, "sources": dict(turn.seen.sources)}
    prices = [_learned(block.price) for block in turn.blocks]
    return {**record, "prices": prices} if any(prices) else record


def _learned(price: Price | None) -> Json | None:
    learned = price and (price.measured or price.scale != 1)
    return {"scale": price.scale, "measured": price.measured} if price and learned else None


def check_state(state: Any) -> Json:
    version = expect(state, dict, "state").get("format")
    if type(version) is not int or version != FORMAT:
        raise InputError(f"is {version!r:.40}, but this release reads format {FORMAT}", "state", "format")
    check_at(state, _SHAPE, "state")
    return expect(state, dict)


def load(state: Json, conversation: Conversation) -> None:
    """Fill a new conversation, which has the state's settings, from a state of the right shape."""
    buffer, specs = conversation.buffer, conversation.setup.specs
    stored = [_turn(record, specs, "messages", at) for at, record in enumerate(state["messages"])]
    buffer.stored = {turn.label.id: turn for turn in stored}
    _require(len(buffer.stored) == len(stored), "has the same id twice", "messages")
    for at, item in enumerate(state["live"]):
        turn = buffer.stored.get(item) if type(item) is str else _turn(item, specs, "live", at)
        original = turn and buffer.stored.get(turn.label.id, turn if turn.note else None)
        if not (turn and original and original.order == turn.order):
            raise InputError("is not one of the messages", "state", "live", at)
        buffer.live.append(turn)
    buffer.added = state["added"]
    for name, turns in (("messages", stored), ("live", buffer.live)):
        ordered = all(
            order_of(a) < order_of(b) or (b.note and a.order == b.order) for a, b in pairwise(turns)
        )
        _require(ordered and all(turn.order < buffer.added for turn in turns), "is out of order", name)

    buffer.changes = {id: Change(id, **change) for id, change in state["changes"].items()}
    live = {turn.label.id for turn in buffer.live}
    buffer.evicted = [turn for turn in stored if turn.label.id not in live]
    evicted = {id for id, change in buffer.changes.items() if change.action == "evicted"}
    agrees = (
        evicted == {turn.label.id for turn in buffer.evicted}
        and buffer.changes.keys() <= buffer.stored.keys()
    )
    _require(agrees and len(live) == len(buffer.live), "does not agree with the messages", "changes")

    _require(0 <= state["meter"]["error"] <= 1, "must be from 0 to 1", "meter", "error")
    conversation.meter = Meter(**state["meter"])
    conversation.refusals = Refusals(**state["refusals"])
    conversation.watch = Watch(**state["watch"])
    conversation.strategy_applied = state["strategy_applied"]
    if sent := state["sent"]:
        later = [turn for turn in buffer.live if turn.order >= sent["since"]]
        _require(all(turn.label.id in buffer.stored for turn in later), "is too early", "sent", "since")
        conversation.sent = Sent(sent["since"], sent["model"], sent["used"], None, conversation.chain)
        conversation.sent.recall(sent["prefix"], plain(sent["sources"]))


def _turn(record: Json, specs: Specs, *steps: str | int) -> Turn:
    try:
        label = read_label(Label(**{key: record[key] for key in Label._fields if key in record}))
        role, wire = specs.roles[label.role], load_content(record["content"], specs, "content")
        turn = Turn(label, role, wire, hints_in(label.metadata), specs, record["order"])
        turn.original = plain(record.get("original"))
        if role.holds_results and not any(block.is_result for block in turn.blocks):
            raise InputError("holds no tool result", "content")
        if "seen" in record:
            turn.seen = Seen(record["seen"]["prefix"], dict(record["seen"]["sources"]))
        prices = record.get("prices", [None] * len(turn.blocks))
        if len(prices) != len(turn.blocks) or not all(0 < price["scale"] < 1e9 for price in prices if price):
            raise InputError("does not agree with the content", "prices")
    except InputError as error:
        raise error.under("state", *steps) from None
    for block, price in zip(turn.blocks, prices, strict=True):
        block.price = price and Price(**price)
    return turn


def _require(holds: bool, problem: str, *steps: str) -> None:
    if not holds:
        raise InputError(problem, "state", *steps)
