"""Rewrites a budget that was saved in format 1 as format 2."""

from ...core.errors import InputError
from ...core.values import Json, omit
from ...counting.estimator import estimator_for
from ...counting.settings import Settings
from ...formats.anthropic.loading import load_content
from ...model.block import Block
from ...specs import Specs
from ..operations import ALWAYS

_FACTS = {"window": "window", "reserve": "reserve", "bytes": "request_bytes", "binds": "binds_thinking"}


def migrated(old: Json, settings: Settings) -> Json:
    """Format 1 does not say when its cuts were made, so any rewind undoes them."""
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

    by_reason: dict[str, Json] = {}
    for id in stored | live:
        if live.get(id) is not stored.get(id):
            reason = old["changes"].get(id, {}).get("reason", "")
            by_reason.setdefault(reason, {})[id] = _message(live[id]) if id in live else None
    # A note goes with the last of the cuts, so that it is undone with any of them.
    by_reason |= {"": by_reason.pop("")} if "" in by_reason else {}
    orders = [item["order"] for item in old["messages"] if not _is_prompt(item, settings.specs)]
    newest, strategy, sent = max(orders, default=-1), old["strategy_applied"], old["sent"]
    after = max((order for order in orders if sent and order < sent["since"]), default=-1)
    facts = {new: old["refusals"][key] for key, new in _FACTS.items() if old["refusals"][key]}
    return {
        "messages": [*map(_message, old["messages"])],
        "cuts": [
            {"versions": versions, "reason": reason, "after": newest}
            for reason, versions in by_reason.items()
        ],
        "committed": {"freed": ALWAYS, "strategy": strategy},
        "sizes": _sizes([*(stored[id] for id in evicted), *live.values()], live, settings),
        "calibration": old["meter"],
        "lessons": {"facts": facts, **old["watch"]},
        "spent": {"known_cost": 0},
        "sent": sent and {**omit(sent, "since"), "after": after},
    }


def _is_prompt(item: Json, specs: Specs) -> bool:
    return specs.roles[item["role"]].top_level and "inline" not in str(item.get("metadata"))


def _message(item: Json) -> Json:
    """The hash of a reply's prefix has 16 characters. Its signed part follows."""
    if "seen" not in item:
        return item
    joined = item["seen"]["prefix"]
    return {
        **item,
        "origin": {"prefix": joined[:16], "signed": joined[16:], "sources": item["seen"]["sources"]},
    }


def _sizes(items: list[Json], live: Json, settings: Settings) -> Json:
    """Format 1 has a factor for each estimate. Blocks that are alike now share the mean of their sizes."""
    specs, sizes = settings.specs, dict[str, Json]()
    found: dict[tuple[bool, str, str], list[float]] = {}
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
                found.setdefault((item["id"] in live, price["measured"], block.digest), []).append(tokens)
    for (_, generation, name), tokens in sorted(found.items()):  # those being sent come last, and win
        sizes.setdefault(generation, {})[name] = round(sum(tokens) / len(tokens))
    return sizes
