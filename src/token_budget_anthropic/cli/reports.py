"""The results of `explain`, `replay` and `count`, in the terminal. The answer comes first."""

import textwrap
from itertools import groupby, zip_longest

from ..core.values import Json
from ..logs import wording
from ..logs.output import harmless
from ..logs.wording import counted, dollars, numbered, percent, short_name
from . import charts
from .layout import clipped, line_width, print_columns, print_heading, print_prose
from .terminal import say, say_styled, say_table

# How much is shown without --all.
_LISTED_REQUESTS = 60
_BILL_ROWS = 7
_ITEMS = 5
_PROBLEMS = 8  # of rejections, and again of misses
_CONVERSATIONS = 8
_CHARTS = 2
_MARKS = 6
_SHORT_RESULT = 8  # lines: a longer one shows its ends, and what the cut put into it
_DEMO_LINES = 40  # of the last cut

_BILL_WIDTH = 38  # the least for each of the bill's two tables
_QUOTE = f"{'│':>10} "  # what each line of quoted text starts with


def show_explanation(report: Json, everything: bool) -> None:
    """Print the report of `explain`. `everything` is its option --all."""
    print_prose(wording.verdict(report), style="bold green" if report["ok"] else "bold")
    print_prose(wording.totals(report["usage"], report["bill"]["cost"]))
    problems = report["causes"] + report["unexplained"]
    _print_problems([problem for problem in problems if problem["kind"] != "miss"], everything)
    _print_bill(report["bill"], everything)
    if report["advice"]:
        print_heading("What would have saved money, each tried alone")
        print_columns(
            [(dollars(item["saving"]), item["summary"]) for item in report["advice"]],
            alignments="><",
            wrap=True,
        )
    if items := report["bill"]["costliest"][: None if everything else _ITEMS]:
        print_heading("Costliest items, over every time that they were sent")
        cells = [(dollars(i["cost"]), wording.item_size(i), f"{i['name']}: {i['excerpt']}") for i in items]
        print_columns(cells, alignments=">><")
    _print_problems([problem for problem in problems if problem["kind"] == "miss"], everything)
    _print_spenders("Accounts", report["accounts"], everything)
    if len(report["conversations"]) > _CHARTS:
        _print_spenders("Conversations", report["conversations"], everything)
    lists_requests = everything or (
        report["usage"]["requests"] <= _LISTED_REQUESTS and len(report["conversations"]) <= _CONVERSATIONS
    )
    _print_conversations(
        report["conversations"],
        title="",
        everything=everything,
        max_charts=None if lists_requests else _CHARTS,
    )
    _print_ending(report, report["conversations"], is_complete=lists_requests)


def show_replay(report: Json, everything: bool, with_cut: bool) -> None:
    """Print the report of `replay`. `everything` is --all, and `with_cut` adds what the last cut wrote."""
    print_prose(wording.answer(report), style="bold")
    if choice := report["recommended"]:
        say(f"\n    {choice['code']}\n")
        print_prose(choice["reason"])
    else:
        for item in report["advice"]:
            print_prose(f"{item['summary']} That saves another {dollars(item['saving'])}.")
    if len(report["windows"]) > 1 or not report["chosen_by_user"]:
        _print_windows(report)
    say("")
    print_prose(wording.basis(report))
    runs = report["windows"] if everything else wording.detailed(report)
    if runs:
        say("")
        headings, *rows = wording.comparison(report, runs)
        say_table(headings, rows, numbers=range(1, len(headings)))
    for run in runs:
        max_charts = None if everything else max(_CHARTS // len(runs), 1)
        _print_conversations(run["conversations"], f"Budget {run['window']:,}: ", everything, max_charts)
    _print_ending(report, [each for run in runs for each in run["conversations"]], everything)
    if (cut := report["last_cut"]) and with_cut:
        print_heading("What the last cut wrote")
        say("\n".join(_outline_lines(cut, everything)[: None if everything else _DEMO_LINES]))
        say(f"\nTo see the whole request, add: --turn {cut['request']}")
    elif cut:
        print_prose(f"To see what a cut wrote, add: --window {cut['window']} --turn {cut['request']}")


def show_count(parts: dict[str, int], sizes: list[tuple[str, int]], noun: str) -> None:
    """Print the tokens of each part. `sizes` has the name and tokens of each request or conversation."""
    total = sum(parts.values())
    rows = [(part, f"{tokens:,}", tokens / total) for part, tokens in [*parts.items(), ("total", total)]]
    say_styled("\n".join(map(str.rstrip, charts.share_table("Tokens by part", rows, line_width()))))
    if len(sizes) > 1:
        name, largest = max(sizes, key=lambda pair: pair[1])
        say("")
        print_prose(f"That is the sum of {len(sizes):,} {noun}. The largest has {largest:,} tokens: {name}")


def show_outline(outline: Json, everything: bool, err: bool = False) -> None:
    say("\n".join(_outline_lines(outline, everything)), err=err)


def _outline_lines(outline: Json, everything: bool) -> list[str]:
    """Return a request's outline: a line for each block, followed by any text that the budget wrote.

    Quoted text stands behind a solid bar, so that none of it can pass for a line of ours.
    """
    width = line_width()
    is_clipped = False
    lines = [wording.outline_heading(outline), *outline["marks"], ""]
    lines.append(f"{'tokens':>7}  block")
    for block in wording.outline_rows(outline, everything):
        was = f" from {block['tokens_given']:,}" if "tokens_given" in block else ""
        names = {"note": "ADDED BY THE CUT", "shortened": f"SHORTENED{was}, {block['name']}"}
        name = names.get(block["state"], block["name"])
        label = f"{name}: {block['excerpt']}" if block["excerpt"] and block["state"] != "note" else name
        lines.append(clipped(f"{block['tokens']:>7,}  {label}", width))
        text = block.get("text", "").splitlines()
        is_whole = everything or block["state"] == "note" or len(text) <= _SHORT_RESULT
        ends_and_new_lines = {0, 1, *block.get("new_lines", [])[:_SHORT_RESULT], len(text) - 1}
        shown = range(len(text)) if is_whole else ends_and_new_lines
        for is_shown, run in groupby(range(len(text)), shown.__contains__):
            if is_shown:
                pieces = (piece for at in run for piece in _wrapped(text[at], width - len(_QUOTE), is_whole))
                lines += [_QUOTE + piece for piece in pieces]
            else:
                lines.append(f"{'┆':>10} ({counted(len(list(run)), 'more line')})")
                is_clipped = True
    return [*lines, "", "--all shows every line."] if is_clipped else lines


def _wrapped(line: str, width: int, is_whole: bool) -> list[str]:
    most = None if is_whole else _SHORT_RESULT
    return textwrap.wrap(harmless(line), width, break_on_hyphens=False, max_lines=most) or [""]


def _print_problems(problems: list[Json], everything: bool) -> None:
    """Print each problem's cause, requests, evidence, cost and remedy."""
    shown = problems[: None if everything else _PROBLEMS]
    for problem in shown:
        print_heading(problem["cause"] or "cause unknown", style="bold red")
        print_prose(f"{numbered('request', problem['requests'])}: {problem['summary']}", indent=2)
        if problem["before"] or problem["after"]:
            say(f"    was: {problem['before']}\n    now: {problem['after']}")
        print_prose(f"{wording.loss(problem)} {problem['remedy']}".strip(), indent=2)
    if hidden := len(problems) - len(shown):
        say(f"\n--all shows {hidden:,} more.")


def _print_bill(bill: Json, everything: bool) -> None:
    """Print the bill by price and by content, side by side if there is room."""
    if not bill["by_price"]:
        return
    is_wide = line_width() >= 2 * _BILL_WIDTH + 2
    widths = [line_width() * 9 // 20 - 2, line_width() * 11 // 20] if is_wide else [line_width()] * 2
    tables = []
    for key, width in zip(("by_price", "by_content"), widths, strict=True):
        rows = wording.bill_rows(bill, key, len(bill[key]) if everything else _BILL_ROWS)
        title = f"{'The bill' if bill['cost'] else 'Tokens'} {key.replace('_', ' ')}"
        tables.append(charts.share_table(title, rows, width))
    pairs = zip_longest(*tables, fillvalue=" " * widths[0])
    lines = ["  ".join(pair) for pair in pairs] if is_wide else [*tables[0], "", *tables[1]]
    say_styled("\n".join(["", *map(str.rstrip, lines)]))


def _print_windows(report: Json) -> None:
    """Draw each budget's bill beside what it keeps."""
    runs, choice = [*report["windows"], report["untrimmed"]], report["recommended"] or {}
    top = max(run["usage"]["cost"] or 0 for run in runs) or 1
    length = max(min((line_width() - 42) // 2, 24), 0)  # of each of two bars, beside 42 characters of figures
    cells = [("budget", "bill", "", "kept", "", "cuts", "")]
    for run in runs:
        cost, failed = run["usage"]["cost"], run["not_sent"] + run["over"]
        bill = ("-", "") if run["not_sent"] else (dollars(cost), charts.share_bar((cost or 0) / top, length))
        kept = percent(run["kept_tokens"]), charts.share_bar(run["kept_tokens"], length)
        remark = f"{failed:,} over" if failed else "◀" if run["window"] == choice.get("window", 0) else ""
        cells.append((wording.window_name(run), *bill, *kept, f"{run['cuts']:,}", remark))
    say("")
    print_columns(cells, alignments=">><><><")


def _print_spenders(title: str, spenders: list[Json], everything: bool) -> None:
    """Print accounts or conversations, costliest first."""
    if not spenders:
        return
    print_heading(title)
    shown = wording.costliest(spenders)[: None if everything else _CONVERSATIONS]
    cells = [
        (dollars(s["usage"]["cost"]), counted(s["usage"]["requests"], "request"), short_name(s["name"]))
        for s in shown
    ]
    print_columns(cells, alignments=">><")
    if hidden := len(spenders) - len(shown):
        say(f"  and {hidden:,} that cost less")


def _print_conversations(
    conversations: list[Json], title: str, everything: bool, max_charts: int | None
) -> None:
    """Chart the costliest conversations or, if `max_charts` is None, list the requests of all."""
    for conversation in wording.costliest(conversations)[:max_charts] if max_charts else conversations:
        rows = conversation["requests"]
        print_heading(title + wording.conversation_title(conversation))
        print_prose(f"{wording.totals(conversation['usage'])}; {rows[0]['model'] or 'no model is named'}")
        say_styled(charts.columns(rows, line_width()) if max_charts else charts.table(rows, line_width()))
        # A finding with a remedy has been told above. A cut, or a request that did not fit, has not.
        marks = [
            (row, mark)
            for row in rows
            for mark in row["marks"]
            if mark["kind"] != "miss" and not mark["remedy"]
        ]
        marks.sort(key=lambda pair: pair[1]["kind"] in ("cut", "shortened"))
        for row, mark in marks if everything else marks[:_MARKS]:
            print_prose(f"request {row['number']}: {wording.remark(mark)}", indent=2)
        if len(marks) > _MARKS and not everything:
            print_prose(
                f"and more at {numbered('request', sorted({row['number'] for row, _ in marks[_MARKS:]}))}",
                indent=2,
            )


def _print_ending(report: Json, conversations: list[Json], is_complete: bool) -> None:
    """Print the charts' legend, and the notes. `is_complete` says that every request was listed."""
    say("")
    if conversations:
        charted = [] if is_complete else [row for each in conversations for row in each["requests"]]
        say_styled(charts.legend(charted))
    for note in [wording.reading(report["records"]), *report["notes"]]:
        print_prose(note)
    if not is_complete:
        print_prose("--all, --json and --html give each request's figures.")
