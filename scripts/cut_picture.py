"""Draws the quick start's picture, in SVG: one request before and after a cut."""

import textwrap
from difflib import SequenceMatcher
from html import escape
from typing import NamedTuple

from token_budget_anthropic import TokenBudget, count_request_tokens

LEFT, RIGHT, COLUMN_WIDTH, TOP, GAP = 20, 500, 400, 66, 4
LINE_HEIGHT, LINE_CHARACTERS = 16, 60
TOKENS_PER_PIXEL = 40  # of a box's height, unless its text needs more
KINDS = {  # the legend's words and colours
    "user": ("What the user typed", "#ffe3a3"),
    "reply": ("A reply with a tool call", "#c9e2ff"),
    "result": ("A tool result", "#dde1e6"),
    "record": ("The record", "#c5efcf"),
}
KEPT, REPLACED = "#8c959f", "#2da44e"


class Box(NamedTuple):
    """One message in a column."""

    kind: str
    lines: list[str]
    tokens: int
    top: int
    bottom: int


def cut_picture(request, fitted):
    before, after = boxes(request, request), boxes(fitted, request)
    width, height = RIGHT + COLUMN_WIDTH + LEFT, max(before[-1].bottom, after[-1].bottom) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">',
        "<title>A request before and after a cut</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',  # for pages with a dark theme
    ]
    matcher = SequenceMatcher(None, *([*map(str, each["messages"])] for each in (request, fitted)))
    for change, start, end, new_start, new_end in matcher.get_opcodes():
        if change in ("equal", "replace"):
            colour = KEPT if change == "equal" else REPLACED
            parts.append(band(before[start:end], after[new_start:new_end], colour))
    parts += column(LEFT, "Your list, which is not changed", request, before)
    parts += column(RIGHT, "The request that is sent", fitted, after)
    for at, (label, colour) in enumerate(KINDS.values()):
        x = LEFT + 190 * at
        parts.append(f'<rect x="{x}" y="{height - 30}" width="14" height="14" rx="3" fill="{colour}"/>')
        parts.append(f'<text x="{x + 20}" y="{height - 19}">{label}</text>')
    parts.append(f'<text x="{width - LEFT}" y="{height - 19}" text-anchor="end">Numbers are tokens</text>')
    return "\n".join([*parts, "</svg>\n"])


def boxes(request, original):
    budget, top, found = TokenBudget(model=request["model"]), TOP, []
    for message in request["messages"]:
        kind, lines = describe(message, original)
        lines = [part for line in lines for part in textwrap.wrap(line, LINE_CHARACTERS)]
        tokens = budget.estimate_before_add(message)
        height = max(LINE_HEIGHT * len(lines) + 8, tokens // TOKENS_PER_PIXEL)
        found.append(Box(kind, lines, tokens, top, top + height))
        top += height + GAP
    return found


def describe(message, original):
    """Return a message's kind, and the lines to show in its box."""
    if isinstance(message["content"], str):
        return "user", [message["content"]]
    block = message["content"][0]
    if block["type"] == "tool_result":
        replies = (each["content"] for each in original["messages"] if each["role"] == "assistant")
        call = next(reply[-1] for reply in replies if reply[-1]["id"] == block["tool_use_id"])
        shortened = "" if message in original["messages"] else ", shortened"
        return "result", [f"The text of {call['input']['path']}{shortened}"]
    if message["role"] == "assistant":
        return "reply", [block["text"]]
    return "record", [line for line in block["text"].splitlines() if line.startswith("msg_")]


def band(before, after, colour):
    """Join some boxes on the left to what became of them on the right."""
    left, middle = LEFT + COLUMN_WIDTH, (LEFT + COLUMN_WIDTH + RIGHT) // 2
    top, bottom, new_top, new_bottom = before[0].top, before[-1].bottom, after[0].top, after[-1].bottom
    return (
        f'<path d="M{left} {top} C{middle} {top} {middle} {new_top} {RIGHT} {new_top} V{new_bottom} '
        f'C{middle} {new_bottom} {middle} {bottom} {left} {bottom}Z" fill="{colour}" opacity="0.22"/>'
    )


def column(x, title, request, boxes):
    yield f'<text x="{x}" y="32" font-size="15" font-weight="bold">{title}</text>'
    yield f'<text x="{x}" y="52">{len(boxes)} messages, {count_request_tokens(request):,} tokens</text>'
    for box in boxes:
        size = f'width="{COLUMN_WIDTH}" height="{box.bottom - box.top}"'
        yield f'<rect x="{x}" y="{box.top}" {size} rx="4" fill="{KINDS[box.kind][1]}"/>'
        for number, line in enumerate(box.lines, 1):
            yield f'<text x="{x + 8}" y="{box.top + LINE_HEIGHT * number}">{escape(line)}</text>'
        corner = f'x="{x + COLUMN_WIDTH - 8}" y="{box.top + LINE_HEIGHT}"'
        yield f'<text {corner} text-anchor="end" fill="#57606a">{box.tokens:,}</text>'
