"""The sentences of a reply, and what each is worth once the reply has gone: conclusions before narration."""

import re
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ...model.block import Block
from ...model.frozen import memoized
from ...model.message import Message
from . import tuning

_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+(?=[^a-z])|(?<=[。！？])")
_ANNOUNCES = re.compile(
    r"(\w+[,!] )?((now|next|first|then|so),? )?(let me|let's|i'll|i will|i need to|i'm going to)\b|now ",
    re.IGNORECASE,
)
_GIVES_A_REASON = re.compile(r"\b(because|since|instead|rather than|so that|due to)\b")
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"\w[_./]\w|[a-z][A-Z]|\d|`")
_FEWEST_WORDS = 3  # "Perfect!" and "Next steps:" say nothing, though "Yes." as a whole reply does


class Sentence(NamedTuple):
    block: Block
    text: str
    worth: float


@memoized
def sentences_of(reply: Message) -> list[Sentence]:
    """Return the sentences of a reply, each with its worth to the record.

    Citations split a text into blocks at any point, so a run of text blocks is read as one text.
    """
    runs = [[*run] for _, run in groupby(reply.blocks, lambda block: bool(block.spec.prose))]
    sentences = []
    for at, run in enumerate(runs):
        if run[0].spec.prose:
            leads_to_call = any(block.spec.call_id for later in runs[at + 1 :] for block in later)
            text = "".join(block.text or "" for block in run)
            sentences += [Sentence(run[0], *rated) for rated in _rate_sentences(text, leads_to_call)]
    return sentences


def _rate_sentences(text: str, leads_to_call: bool) -> Iterator[tuple[str, float]]:
    """Yield each sentence with its worth. `leads_to_call` says that a tool call follows the text."""
    sentences, position = [*_split_sentences(text)], 0
    for at, (sentence, is_code) in enumerate(sentences, 1):
        if is_code:
            worth = tuning.CODE
        elif not leads_to_call:
            worth = tuning.CONCLUSION
        elif _GIVES_A_REASON.search(sentence):
            worth = tuning.REMARK
        elif _ANNOUNCES.match(sentence):
            worth = tuning.NARRATION
        else:
            worth = tuning.LAST_REMARK if at == len(sentences) else tuning.REMARK
        specificity = _specificity(sentence, is_alone=len(sentences) == 1)
        worth *= specificity / (1 + position / tuning.HALF_WORTH_AT_CHARACTER)
        position += len(sentence)
        yield sentence, round(worth, 2)


def _specificity(sentence: str, is_alone: bool) -> float:
    """Return a factor for a sentence's worth: 1 if it has a name or a number, and less otherwise.

    The model could not guess those again. `is_alone` says that the sentence is the whole reply.
    """
    if _NAME.search(sentence):
        return 1
    is_brief = not is_alone and sentence.isascii() and len(_WORD.findall(sentence)) < _FEWEST_WORDS
    return tuning.BRIEF_SENTENCE if is_brief else tuning.GENERAL_SENTENCE


def _split_sentences(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each sentence or line, and whether it is in a code block."""
    is_code = False
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("```"):
            is_code = not is_code
            continue
        for sentence in filter(str.strip, [line] if is_code else _SENTENCE_END.split(line)):
            is_long = len(sentence) > tuning.LONGEST_SENTENCE
            for part in textwrap.wrap(sentence, tuning.LONGEST_SENTENCE) if is_long else [sentence]:
                yield part, is_code
