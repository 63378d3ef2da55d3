"""Figures as people read them."""

from collections.abc import Callable, Sequence

from ..core.values import Json

KINDS = ("user text", "reply text", "tool call", "tool result", "thinking block", "other block")


def dollars(cost: float | None) -> str:
    if cost is None:
        return "$?"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}" if cost >= 0.0001 else "<$0.0001"


def percent(share: float | None) -> str:
    """Only all is 100%."""
    return "-" if share is None else f"{min(share, 0.99) if share < 1 else share:.0%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{('es' if noun.endswith('s') else 's') * (number != 1)}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def duration(seconds: float) -> str:
    units = [(3600, "hour"), (60, "minute")]
    size, unit = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "second"))
    return counted(round(seconds / size), unit)


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Write "request 6", "requests 6 to 40", "requests 3, 5 and 9" or "12 requests from 3 to 40"."""
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    if len(numbers) == numbers[-1] - numbers[0] + 1 > 2:
        return f"{noun}s {numbers[0]} to {numbers[-1]}"
    if len(numbers) <= 5:
        return f"{noun}s {listed(list(map(str, numbers)))}"
    return f"{counted(len(numbers), noun)} from {numbers[0]} to {numbers[-1]}"


def totals(usage: Json) -> str:
    tokens = f"{usage['total_input_tokens']:,} tokens in ({percent(usage['cache_share'])} from the cache)"
    output = f"{usage['output_tokens']:,} out"
    return ", ".join([counted(usage["requests"], "request"), tokens, output, dollars(usage["cost"])])


def verdict(report: Json) -> str:
    if report["ok"]:
        unread = f", but {counted(report['unread'], 'record')} could not be read" if report["unread"] else ""
        return f"No refusal and no cache miss was found{unread}."
    problems = report["causes"] + report["unexplained"]
    counts = [
        counted(number, noun)
        for kind, noun in (("refusal", "refused request"), ("miss", "cache miss"))
        if (number := sum(len(problem["requests"]) for problem in problems if problem["kind"] == kind))
    ]
    return f"{listed(counts)}{f'; {dollars(lost)} lost' if (lost := report['lost']) else ''}."


def loss(finding: Json) -> str:
    if finding["kind"] == "refusal":
        return "refused, so not billed"
    tokens = f"{finding['tokens']:,} tokens not read from the cache"
    return tokens if finding["lost"] is None else f"{dollars(finding['lost'])} lost on {tokens}"


def remark(mark: Json) -> str:
    """Say in one line what happened to a request."""
    change = f" from “{mark['before']}” to “{mark['after']}”" if mark["before"] or mark["after"] else ""
    lost = f"; {loss(mark)}" if mark["tokens"] else ""
    return f"{mark['cause'] or mark['kind']}: {mark['summary'].replace('`', '')}{change}{lost}"


def basis(report: Json) -> str:
    billed = f" The log's own usage comes to {dollars(report['billed']['cost'])}." if report["billed"] else ""
    return f"Every bill is simulated, with cache markers after the system prompt and at the end.{billed}"


def comparison(report: Json) -> list[list[str]]:
    """Return a replay's table: a row for each figure, and a column for each window."""
    runs = [report["untrimmed"], *report["windows"]]
    figures: dict[str, Callable[[Json], str]] = {
        "Window": lambda run: f"{run['window']:,}" if run["window"] else "untrimmed",
        "Bill": lambda run: dollars(run["usage"]["cost"]),
        "  of the untrimmed bill": lambda run: percent(run["share_of_untrimmed"]),
        "Input tokens": lambda run: f"{run['usage']['total_input_tokens']:,}",
        "  read from the cache": lambda run: percent(run["usage"]["cache_share"]),
        "Largest request": lambda run: f"{run['largest']:,}",
        "Cuts": lambda run: f"{run['cuts']:,}",
        "Too large or invalid": lambda run: f"{run['over'] + run['faults']:,}",
    }
    if not report["ok"]:
        figures["Requests that could not be sent"] = lambda run: f"{run['not_sent']:,}"
    rows = [[name, *map(figure, runs)] for name, figure in figures.items()]
    for kind in (kind for kind in KINDS if any(kind in run["kept"] for run in runs)):
        rows.append([f"Kept whole: {kind}s", *(percent(run["kept"].get(kind, 1)) for run in runs)])
    return rows
