"""Findings: old calls that stay, word for word, with the part of their result that is worth keeping.

They are the latest plan, the lines that say why a call failed, short results, and results in prose. What a
tool said stays inside its result, since in a note it could pass for the user's words or for ours.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...core.values import digest
from ...model.block import Block
from ...model.frozen import memoized
from ...model.message import Message
from ...model.text import text_of
from ..calls import arguments_of, has_failed, subjects_of, tool_of
from ..limits import Limit
from . import tuning
from .allowance import Candidate, aged
from .failures import reason_for_failure, states_error
from .placeholders import has_placeholder, shortened_placeholder
from .units import Unit

_EXCHANGE_OVERHEAD = 25  # tokens for the two messages, and for a note that they split in two
_FEWEST_STEPS = 2  # in a plan
_MOST_LINES = 2  # in a finding of the kind "line"
_QUESTION = re.compile(r"\w \S*\w\?(?:\s|$)|[？؟]")
_SHELL = re.compile(r'<<|&&| -\w "')  # a command may hold a list too, such as a commit's message
_LIST_ITEM = re.compile(r"^\s*(?:[-*]|\d+[.)]) ", re.MULTILINE)
_CHECKBOX = re.compile(r"^\s*[-*] \[[ xX]\] ", re.MULTILINE)
_WORD = re.compile(r"[^\W\d_]{2,}|\d+")
_SYMBOLS = re.compile(r"[^\w\s.,'*`#-]|_|\d")


class Finding(NamedTuple):
    """An old call that stays after a cut, with the useful part of its result."""

    unit: Unit
    call: Block
    result: Block
    kept: Block  # what stays of the result


def findings_in(units: Sequence[Unit], allowance: float, limit: Limit) -> list[Candidate[Finding]]:
    """Return the findings of the units that may go, newest first."""
    return [*aged(_candidates(units, allowance, limit), allowance)]


def with_findings(unit: Unit, findings: Iterable[Finding], others: Iterable[Message]) -> Unit:
    """Return a unit with only these findings, and the blocks of `others`, which stay for other reasons."""
    kept = {block: block for message in others for block in message.blocks}
    for finding in findings:
        kept |= {finding.call: finding.call, finding.result: finding.kept}
    parts = ((m, [kept[block] for block in m.blocks if block in kept]) for m in unit.members)
    return unit.holding([message.rewritten(blocks) for message, blocks in parts if blocks])


def _candidates(units: Sequence[Unit], allowance: float, limit: Limit) -> Iterator[Candidate[Finding]]:
    """Yield each possible finding with its worth and its cost in tokens, newest first.

    A result is worth less if its call or a newer finding holds its words, or if its tool has many.

    So "File saved" stays once at most, as does an error that comes again and again.
    """
    planned_topics: set[tuple[str, ...]] = set()
    newer_calls: set[str] = set()  # the calls so far: a newer result of the same call has replaced the older
    newer_words: set[str] = set()
    newer_tokens: Counter[tuple[str, str]] = Counter()  # tokens of findings, by tool and kind
    room = tuning.CONSIDERED * allowance
    for unit in reversed(units):
        for call, result in reversed(_exchanges(unit)):
            kind, text = _kind_and_text_to_keep(call, result)
            is_repeated = _hash_of_call(call) in newer_calls
            newer_calls.add(_hash_of_call(call))
            if kind == "plan":
                topic = tool_of(call), *subjects_of(call)
                novelty = 0.0 if topic in planned_topics else 1.0
                planned_topics.add(topic)
            elif kind and not (is_repeated and kind != "failure"):
                words = _words(text) - _words(text_of(call))
                novelty = 1 if kind == "answer" else _novelty(words, newer_words)
                newer_words |= words
            else:
                continue
            if unit.protected or not novelty:
                continue
            kept = _with_only(result, text, unit.recall)
            cost = limit.of_block(call) + limit.of_block(kept) + _EXCHANGE_OVERHEAD
            worth = tuning.FINDINGS[kind] * novelty
            if kind not in ("plan", "answer"):
                usual = tuning.USUAL_REPORT_TOKENS if kind == "report" else tuning.USUAL_FINDING_TOKENS
                worth *= min(usual / cost, 1) ** 0.5
                half_worth_after = tuning.HALF_WORTH_AFTER_ALIKE * allowance + cost
                worth /= 1 + newer_tokens[tool_of(call), kind] / half_worth_after
            if cost <= tuning.LARGEST_FINDING * allowance:
                yield Candidate(Finding(unit, call, result, kept), worth, cost)
                newer_tokens[tool_of(call), kind] += int(cost * min(worth, 1))
                room -= cost * min(worth, 1)
        if room < 0:
            return


def _novelty(words: set[str], newer_words: set[str]) -> float:
    """Return how new a result's words are, from 0 if all are `newer_words` to 1 if enough are not."""
    enough = min((len(words) + 1) / 2, tuning.NEW_WORDS_FOR_FULL_WORTH)  # in a short result, about half
    return min(len(words - newer_words) / enough, 1)


def _exchanges(unit: Unit) -> list[tuple[Block, Block]]:
    """Return each call with its result, if they can stay without the rest of the unit."""
    if any("server" in message.traits or "running" in message.traits for message in unit.members):
        return []
    blocks = [block for message in unit.members for block in message.blocks]
    results = {block.answer: block for block in blocks if block.is_result}
    pairs = ((block, results[block.call]) for block in blocks if block.call and block.call in results)
    return [(call, result) for call, result in pairs if all(child.spec.prose for child in result.children)]


@memoized
def _hash_of_call(call: Block) -> str:
    return digest([tool_of(call), arguments_of(call)])


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


@memoized
def _holds_plan(call: Block) -> bool:
    """Tell whether a call holds a plan: a checklist, or a list of steps if it is about no file or id."""
    has_subject = bool(subjects_of(call))
    for value in arguments_of(call).values():
        if type(value) is list and value and not has_subject:
            is_plan = all(type(step) is dict or (type(step) is str and " " in step) for step in value)
        elif type(value) is str and "\n" in value and not _SHELL.search(value.partition("\n")[0]):
            is_plan = len((_CHECKBOX if has_subject else _LIST_ITEM).findall(value)) >= _FEWEST_STEPS
        else:
            continue
        if is_plan:
            return True
    return False


def _kind_and_text_to_keep(call: Block, result: Block) -> tuple[str, str]:
    """Return the kind of finding, a key of `tuning.FINDINGS`, and the text to keep. Both are "" for none."""
    text, has_subject = text_of(result), bool(subjects_of(call))
    is_short = len(text) <= tuning.LONGEST_SHORT_RESULT and not (
        has_placeholder(text) or _writes_content(call)
    )
    if has_failed(result) or (not has_subject and _shows_failure(result)):
        return "failure", reason_for_failure(result)
    if is_short and _asks_question(call):
        return "answer", text
    # A tool that stores a plan answers briefly, or with the plan. One that does work for it says more.
    if _holds_plan(call) and len(text) < 2 * len(text_of(call)) + tuning.LONGEST_SHORT_RESULT:
        return "plan", text
    if is_short and text.strip().count("\n") < _MOST_LINES:
        return "line", text
    if has_subject:  # a file can be read again, and may have changed since
        return "", ""
    if is_short:
        return "short", text
    if _is_prose(result):
        is_long = len(text) > 1.1 * tuning.LONGEST_REPORT  # with some slack, it is not shortened twice
        return "report", text[: tuning.LONGEST_REPORT] if is_long else text
    return "", ""


def _writes_content(call: Block) -> bool:
    """Tell whether a call writes text of several lines to a file or the like.

    Such a call is large, and its result only confirms it. A question in it is not put to anyone.
    """
    texts = (value for value in arguments_of(call).values() if type(value) is str)
    return bool(subjects_of(call)) and any("\n" in text for text in texts)


def _asks_question(call: Block) -> bool:
    """Tell whether a call's arguments hold a question, and are not a shell command."""
    text = text_of(call)
    return bool(_QUESTION.search(text)) and not _SHELL.search(text)


@memoized
def _shows_failure(result: Block) -> bool:
    """Tell whether a result's text reports an error, though it is not marked as one.

    A pipe hides a command's exit status, and some formats have no flag for failure.
    """
    return states_error(text_of(result)) and not _is_prose(result)


@memoized
def _is_prose(result: Block) -> bool:
    """Tell whether a result is a long text in sentences.

    Code, logs and listings have more digits and symbols than prose, and fewer spaces between words.
    """
    sample = " ".join(text_of(result)[: tuning.LONGEST_REPORT].split())
    return (
        len(sample) > tuning.LONGEST_SHORT_RESULT
        and len(_SYMBOLS.findall(sample)) < tuning.MOST_SIGNS_IN_PROSE * len(sample)
        and sample.count(" ") > tuning.FEWEST_SPACES_IN_PROSE * len(sample)
    )


def _with_only(result: Block, part: str, recall: bool) -> Block:
    """Return the result with only this part of its text, and a placeholder for the rest."""
    text = text_of(result)
    if part == text:
        return result
    return result.holding(part + shortened_placeholder(text, result.answer, recall, kept=len(part)).rstrip())
