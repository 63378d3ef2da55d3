"""What `explain` can find, and what to do about it."""

from typing import NamedTuple

from .differences import Difference

REMEDIES = {  # those of lint's rules are in spec/rules.yaml
    "system-changed": "Keep the system prompt fixed. Move what varies, such as the time, "
    "into the last message, and leave it there in later requests.",
    "tools-changed": "Send the same tools in the same order, with the same `tool_choice`, in every request.",
    "history-changed": "Only add to the messages. If they must shrink, cut seldom and deeply, "
    "as a budget does.",
    "model-changed": "Keep a conversation on one model, with the same speed, thinking and effort.",
    "no-marker": "Put `cache_control` on the last block that will be sent again, or use `BudgetMiddleware`.",
    "too-short": "Move the marker further on, or add stable content before it.",
    "lookback": "Keep a marker where the last request had its own, besides the new one.",
    "expired": 'Give the markers `"ttl": "1h"`, or send requests closer together.',
    "stale-thinking": "Send all that precedes a thinking block unchanged, or leave out the thinking after "
    "the change. `BudgetMiddleware` does that.",
    "too-long": "Send less. `BudgetMiddleware` keeps requests in a window, and `token-budget replay` helps "
    "to pick one.",
    "server-result": "Leave out that server tool's call and its result.",
}


class Finding(NamedTuple):
    kind: str  # "miss", "refusal", "cut" or "shortened"
    cause: str  # empty if it cannot be told, and for a cut, which is no fault
    summary: str
    remedy: str = ""
    path: str = ""
    before: str = ""
    after: str = ""
    tokens: int = 0  # sent before, and not read from the cache
    apart: bool = False  # whether it is judged against a request of another conversation


def found(cause: str, summary: str, path: str = "") -> Finding:
    return Finding("miss", cause, summary, REMEDIES.get(cause, ""), path)


def changed(cause: str, edit: Difference) -> Finding:
    return found(cause, f"`{edit.path}` changes", edit.path)._replace(before=edit.before, after=edit.after)
