"""The words and figures that the terminal and the pages share."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from ..core.values import Json

KINDS = ("user text", "reply text", "tool call", "tool result", "thinking block", "other block")


def dollars(cost: float | None) -> str:
    if cost is None:
        return "$?"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}" if cost >= 0.0001 else "<$0.0001"


def percent(share: float | None) -> str:
    """Write a share as a percentage. One that is short of the whole is never rounded up to 100%."""
    return "-" if share is None else f"{min(share, 0.99) if share < 1 else share:.0%}"


def counted(number: int, noun: str) -> str:
    """Write "1 request", "2 cache misses" or "1,000 entries"."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("ry"):
        return f"{number:,} {noun[:-1]}ies"
    return f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def listed(words: Sequence[str]) -> str:
    """Write "a", "a and b" or "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def duration(seconds: float) -> str:
    """Write a time in the largest unit of which it has at least two."""
    for size, unit in ((3600, "hour"), (60, "minute")):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(round(seconds), "second")


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Write "request 6", "requests 6 to 40", "requests 3, 5 and 9" or "12 requests from 3 to 40"."""
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    if len(numbers) == numbers[-1] - numbers[0] + 1 > 2:
        return f"{noun}s {numbers[0]} to {numbers[-1]}"
    if len(numbers) <= 5:
        return f"{noun}s {listed(list(map(str, numbers)))}"
    return f"{counted(len(numbers), noun)} from {numbers[0]} to {numbers[-1]}"


def totals(usage: Json, priced: float | None = None) -> str:
    """Write a line with the cost, the requests and the tokens.

    `priced` is the cost of the requests that have a price, for when some have none.
    """
    cost = f"At least {dollars(priced)}" if usage["cost"] is None and priced else dollars(usage["cost"])
    tokens = f"{usage['total_input_tokens']:,} tokens in ({percent(usage['cache_share'])} from the cache)"
    requests = counted(usage["requests"], "request")
    return f"{cost} for {requests}: {tokens}, {usage['output_tokens']:,} out"


def reading(records: Json) -> str:
    """Say how much of the log was read."""
    kinds = [f"{counted(number, 'entry')} {kind}" for kind, number in records["passed_over_by_kind"].items()]
    passed = listed(kinds) or "nothing"
    unread = f" {counted(records['unread'], 'entry')} could not be read." if records["unread"] else ""
    return f"Read {counted(records['read'], 'request')}, and skipped {passed}.{unread}"


def verdict(report: Json) -> str:
    """Write the first line of `explain`: what problems were found, or that there were none."""
    problems, unread = report["causes"] + report["unexplained"], report["unread"]
    caveats = [f"{counted(unread, 'entry')} could not be read"] if unread else []
    if without := report["without_usage"]:
        caveats.append(f"no usage could be read for {counted(without, 'request')}")
    if not problems and not report["ok"]:
        return f"{listed(caveats).capitalize()}, so the log cannot be judged."
    if report["failed"]:
        caveats.append(f"{counted(report['failed'], 'request')} failed")
    if report["ok"]:
        return f"No request was rejected or missed the cache{f', but {listed(caveats)}' if caveats else ''}."
    counts = [
        counted(number, noun)
        for kind, noun in (
            ("refusal", "rejected request"),
            ("broken", "broken stream"),
            ("miss", "cache miss"),
        )
        if (number := sum(len(problem["requests"]) for problem in problems if problem["kind"] == kind))
    ]
    return f"{listed(counts)}{f'; {dollars(lost)} lost' if (lost := report['lost']) else ''}."


def bill_rows(bill: Json, table: str, most: int) -> list[tuple[str, str, float]]:
    """Return each row's name, amount and share. Past `most` rows, the smallest are summed."""
    unit = "cost" if bill["cost"] else "tokens"
    rows = [(row["name"], row[unit]) for row in bill[table]]
    if len(rows) > most:
        rows[most - 1 :] = [(f"{len(rows) - most + 1} others", sum(amount for _, amount in rows[most - 1 :]))]
    whole = sum(amount for _, amount in rows) or 1
    return [(name, dollars(n) if unit == "cost" else f"{n:,}", n / whole) for name, n in rows]


def item_size(item: Json) -> str:
    return f"{item['tokens']:,} tokens × {item['times_sent']:,}"


def costliest(spenders: list[Json]) -> list[Json]:
    """Return conversations or accounts by cost, and then by input tokens, highest first."""
    return sorted(spenders, key=lambda s: (-(s["usage"]["cost"] or 0), -s["usage"]["total_input_tokens"]))


def short_name(name: str) -> str:
    """Return a file's name without its folders. Any other name is returned as it is."""
    return name.replace("\\", "/").rpartition("/")[2] if re.search(r"\.\w+(#\d+)*$", name) else name


def loss(finding: Json) -> str:
    """Say what a finding cost, if anything."""
    if finding["kind"] != "miss" and not finding["tokens"]:
        return "Rejected, so not billed." if finding["kind"] == "refusal" else ""
    tokens = f"{finding['tokens']:,} tokens not read from the cache."
    return tokens if finding["lost"] is None else f"{dollars(finding['lost'])} lost on {tokens}"


def kind_name(kind: str) -> str:
    """Return the word for a kind of finding. The JSON's "refusal" would read as the API's stop reason."""
    return "rejected" if kind == "refusal" else kind


def label(finding: Json) -> str:
    return finding["cause"] or kind_name(finding["kind"])


def with_purpose(row: Json, labels: Sequence[str]) -> str:
    """Join a request's labels, after "summary" if it asked for one."""
    return ", ".join(dict.fromkeys(filter(None, [row["purpose"], *labels])))


def conversation_title(conversation: Json) -> str:
    """Return a conversation's name, with the accounts that paid for it."""
    shares = (f"{name} for {counted(n, 'request')}" for name, n in conversation["accounts"].items())
    payers = conversation["account"] or ", ".join(shares)
    return short_name(conversation["name"]) + (f" (account {payers})" if payers else "")


def remark(mark: Json) -> str:
    """Say in one line what happened to a request."""
    change = f" from “{mark['before']}” to “{mark['after']}”" if mark["before"] or mark["after"] else ""
    lost = f"; {loss(mark)}" if mark["tokens"] else ""
    return f"{label(mark)}: {mark['summary'].replace('`', '')}{change}{lost}"


def answer(report: Json) -> str:
    """Say what a replay comes to: the budget to set, that none is needed, or what the one budget would do."""
    choice, before = report["recommended"], report["untrimmed"]["usage"]["cost"]
    failed = [run for run in report["windows"] if run["not_sent"] or run["over"]]
    if not report["ok"]:
        run = failed[-1] if failed else report["untrimmed"]
        window = f"A budget of {run['window']:,} tokens" if run["window"] else "The model's window"
        return f"{window} does not hold {counted(run['not_sent'] + run['over'], 'request')}."
    if choice and not choice["window"]:
        if report["chosen_by_user"]:
            return "None of these budgets is worth setting for this run."
        return "No budget is needed for this run."
    run = choice or report["windows"][0]
    cost = choice["cost"] if choice else run["usage"]["cost"]
    opening = f"Set max_tokens to {run['window']:,}." if choice else ""
    budget = "that budget" if choice else f"a budget of {run['window']:,} tokens"
    kept = f"model sees {percent(run['kept_tokens'])} of the history word for word."
    if cost is None or not before or round(cost / before, 2) == 1:
        return f"{opening} With {budget}, the {kept}".lstrip()
    change = f"{abs(1 - cost / before):.0%} {'less' if cost < before else 'more'}"
    bill = f"the run costs {dollars(cost)} instead of {dollars(before)} ({change})"
    return f"{opening} With {budget}, {bill}. The {kept}".lstrip()


def basis(report: Json) -> str:
    """Say what a replay's bills rest on."""
    cost = report["billed"] and report["billed"]["cost"]
    billed = f" The log's own usage comes to {dollars(cost)}." if cost else ""
    return f"Every bill is simulated, with the cache markers that this library would place.{billed}"


def window_name(run: Json) -> str:
    return f"{run['window']:,}" if run["window"] else "untrimmed"


def detailed(report: Json) -> list[Json]:
    """Return the budgets to show in full: those that the user named, or else the one that is recommended."""
    choice = report["recommended"] or {}
    return [
        run for run in report["windows"] if report["chosen_by_user"] or run["window"] == choice.get("window")
    ]


def comparison(report: Json, runs: list[Json]) -> list[list[str]]:
    """Return a replay's table: a row for each figure, and a column for each budget."""
    runs = [report["untrimmed"], *runs]
    figures: dict[str, Callable[[Json], str]] = {
        "Budget": window_name,
        "Bill": lambda run: dollars(run["usage"]["cost"]),
        "  of the untrimmed bill": lambda run: percent(run["share_of_untrimmed"]),
        "Input tokens": lambda run: f"{run['usage']['total_input_tokens']:,}",
        "  read from the cache": lambda run: percent(run["usage"]["cache_share"]),
        "Largest request": lambda run: f"{run['largest']:,}",
        "Cuts": lambda run: f"{run['cuts']:,}",
        "Too large or invalid": lambda run: f"{run['over'] + run['faults']:,}",
    }
    if any(run["not_sent"] for run in runs):
        figures["Requests that could not be sent"] = lambda run: f"{run['not_sent']:,}"
    rows = [[name, *map(figure, runs)] for name, figure in figures.items()]
    for kind in (kind for kind in KINDS if any(kind in run["kept"] for run in runs)):
        rows.append([f"Kept whole: {kind}s", *(percent(run["kept"].get(kind, 1)) for run in runs)])
    return rows


def outline_heading(outline: Json) -> str:
    start = f"Request {outline['request']:,}, with a budget of {outline['window']:,} tokens"
    if outline["tokens_sent"] == outline["tokens_given"]:
        return f"{start}: all {outline['tokens_sent']:,} are sent."
    return f"{start}: {outline['tokens_sent']:,} of {outline['tokens_given']:,} are sent."


def outline_rows(outline: Json, everything: bool) -> list[Json]:
    """Return a row for each block. Without `everything`, one stands for the middle of a long kept run."""
    head = {
        "state": "kept",
        "name": "system prompt and tools",
        "excerpt": "",
        "tokens": outline["head_tokens"],
    }
    rows = [head] if outline["head_tokens"] else []
    for state, run in groupby(outline["blocks"], lambda block: block["state"]):
        blocks = list(run)
        middle = blocks[2:-2]
        if state == "kept" and len(middle) > 2 and not everything:
            tokens = sum(block["tokens"] for block in middle)
            blocks[2:-2] = [{**head, "name": f"… {len(middle)} more blocks", "tokens": tokens}]
        rows += blocks
    return rows
