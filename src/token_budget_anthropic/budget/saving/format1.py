"""Rewrites a budget that was saved in format 1 as format 2."""

from ...core.errors import InputError
from ...core.values import Json, omit
from ...counting.estimator import estimator_for
from ...counting.settings import Settings
from ...formats.anthropic.loading import load_content
from ...model.block import Block
from ...specs import Specs
from ..operations import ALWAYS

_RENAMED_FACTS = {
    "window": "window",
    "reserve": "reserve",
    "bytes": "request_bytes",
    "binds": "binds_thinking",
}


def migrate(old: Json, settings: Settings) -> Json:
    """Return the fields of format 2 for a budget in format 1.

    Format 1 does not say when its cuts were made. They are dated at the newest message, so any rewind undoes
    them.
    """
    stored = {item["id"]: item for item in old["messages"]}
    for at, item in enumerate(old["live"]):
        if type(item) is str and item not in stored:
            raise InputError("is not one of the messages", "live", at)
    live = {
        item["id"]: item for item in (stored[item] if type(item) is str else item for item in old["live"])
    }
    evicted = {id for id, change in old["changes"].items() if change["action"] == "evicted"}
    if evicted != stored.keys() - live.keys() or len(live) < len(old["live"]):
        raise InputError("does not agree with the messages", "changes")

    versions_by_reason: dict[str, Json] = {}
    for id in stored | live:
        if live.get(id) is not stored.get(id):
            reason = old["changes"].get(id, {}).get("reason", "")
            versions_by_reason.setdefault(reason, {})[id] = _migrate_message(live[id]) if id in live else None
    # Notes have no reason. They are moved to the last cut, so that undoing any cut removes them.
    if "" in versions_by_reason:
        versions_by_reason[""] = versions_by_reason.pop("")
    orders = [item["order"] for item in old["messages"] if not _is_system_prompt(item, settings.specs)]
    newest, strategy, sent = max(orders, default=-1), old["strategy_applied"], old["sent"]
    sent_after = max((order for order in orders if sent and order < sent["since"]), default=-1)
    facts = {new: old["refusals"][key] for key, new in _RENAMED_FACTS.items() if old["refusals"][key]}
    return {
        "messages": [*map(_migrate_message, old["messages"])],
        "cuts": [
            {"versions": versions, "reason": reason, "after": newest}
            for reason, versions in versions_by_reason.items()
        ],
        "committed": {"freed": ALWAYS, "strategy": strategy},
        "sizes": _migrate_sizes([*(stored[id] for id in evicted), *live.values()], live, settings),
        "calibration": old["meter"],
        "lessons": {"facts": facts, **old["watch"]},
        "spent": {"known_cost": 0},
        "sent": sent and {**omit(sent, "since"), "after": sent_after},
    }


def _is_system_prompt(item: Json, specs: Specs) -> bool:
    return specs.roles[item["role"]].top_level and "inline" not in str(item.get("metadata"))


def _migrate_message(item: Json) -> Json:
    """Return a saved message with an `origin` in place of format 1's `seen`.

    `seen.prefix` joins two things: 16 characters of the request's hash, then the reply's signed part.
    """
    if "seen" not in item:
        return item
    joined = item["seen"]["prefix"]
    return {
        **item,
        "origin": {"prefix": joined[:16], "signed": joined[16:], "sources": item["seen"]["sources"]},
    }


def _migrate_sizes(items: list[Json], live: Json, settings: Settings) -> Json:
    """Return the measured tokens of each block, by tokenizer generation and then by the block's hash.

    Format 1 stores a factor by which to scale each block's estimate. Equal blocks now share one size, which
    is the mean of theirs.
    """
    specs, sizes = settings.specs, dict[str, Json]()
    measurements: dict[tuple[bool, str, str], list[float]] = {}
    for item in items:
        content = load_content(item["content"], specs, "content")
        blocks = [
            Block(data, specs) for data in ([specs.text(content)] if isinstance(content, str) else content)
        ]
        for block, price in zip(blocks, item.get("prices", ()), strict=False):
            if price and price["measured"] in specs.models.tokenizers:
                tokens = (
                    estimator_for(specs, price["measured"], settings.tokenizer).block(block) * price["scale"]
                )
                measurements.setdefault((item["id"] in live, price["measured"], block.digest), []).append(
                    tokens
                )
    for (_, generation, digest), tokens in sorted(
        measurements.items()
    ):  # those being sent come last, and win
        sizes.setdefault(generation, {})[digest] = round(sum(tokens) / len(tokens))
    return sizes
