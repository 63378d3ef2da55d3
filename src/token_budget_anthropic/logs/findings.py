"""What `explain` can find, and what to do about it."""

from typing import NamedTuple

# Those of lint's rules are in spec/rules.yaml. Where a remedy could raise the bill, `advice` tries it first.
REMEDIES = {
    "system-changed": "Keep the system prompt fixed. Move what varies, such as the time, "
    "into the last message, and leave it there in later requests.",
    "tools-changed": "Send the same tools in the same order, with the same `tool_choice`, in every request.",
    "history-changed": "Only add to the messages, and leave the earlier ones as they are. If they must "
    "shrink, leave that to a budget's `max_tokens`, which cuts seldom and deeply.",
    "prefix-changed": "Look for a clock, a reminder or a setting that the client changes between turns. "
    "A log of whole requests would show which it is.",
    "model-changed": "Each model, speed, effort and thinking setting has a cache of its own, "
    "so keep them fixed, or switch while the history is short.",
    "thinking-dropped": "Models from Opus 4.5 and Sonnet 4.6 on keep earlier thinking, and the cache too.",
    "no-marker": "Put `cache_control` on the last block that will be sent again.",
    "too-short": "Move the marker further on, or add stable content before it.",
    "lookback": "Keep a marker where the last request had its own, besides the new one.",
    "expired": "Send requests closer together, or shorten the history before going on after a pause.",
    "stale-thinking": "Send all that precedes a thinking block unchanged, or leave out the thinking after "
    "the change. `BudgetMiddleware` does that.",
    "too-long": "Send less. `BudgetMiddleware` keeps requests in a window, and `token-budget replay` helps "
    "to pick one.",
    "server-result": "Leave out that server tool's call and its result.",
    "broken-stream": "Send the request again. What arrived before the break is billed.",
}


class Difference(NamedTuple):
    path: str
    before: str
    after: str


class Finding(NamedTuple):
    kind: str  # "miss", "refusal", "broken", "cut", "shortened" or "over"
    cause: str  # empty if it cannot be told, and for a cut, which is no fault
    summary: str
    remedy: str = ""
    path: str = ""
    before: str = ""
    after: str = ""
    tokens: int = 0  # sent before, and not read from the cache
    lost: float | None = 0.0  # what those tokens cost, less what reading them would have cost
    across_conversations: bool = False  # whether it is judged against a request of another conversation
    needs_marker: bool = False  # whether, besides this cause, no marker covers the tokens


def miss(cause: str, summary: str, path: str = "") -> Finding:
    return Finding("miss", cause, summary, REMEDIES.get(cause, ""), path)


def changed(cause: str, edit: Difference) -> Finding:
    return miss(cause, f"`{edit.path}` changes", edit.path)._replace(before=edit.before, after=edit.after)
