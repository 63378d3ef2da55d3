"""Finding the lines of a command's output that say why it failed. Nothing here knows a particular tool."""

import re
from collections import Counter
from collections.abc import Sequence

from ...model.block import Block
from ...model.frozen import memoized
from ...model.text import text_of
from . import tuning
from .placeholders import has_placeholder

# A line that states an error. This is enough to take a result for a failure.
_ERROR = re.compile(
    r"(?:\b(?:error|ERROR|fatal|FATAL|panic)|Error|Exception)(?:\[\w+\]| [A-Z]+\d+|\))?:"
    r"|^(?:E  |! |FAILED |--- FAIL|\*\* \()|command not found|undefined reference"
    r"|^[^\s:]+\.\w+:\d+:\d+: (?!warning|note)\w",  # a compiler's "file:line:column: message"
    re.MULTILINE,
)
# Weaker signs, which count only in the output of a call that is known to have failed.
_SOURCE_LOCATION = re.compile(r"\.[A-Za-z]\w*(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\)):(?: |$)")
_TROUBLE = re.compile(
    r"error|fail|cannot|can't|could not|unable|denied|not found|no such|invalid|missing|timed out|expected"
    r"|undefined|refused|conflict|panic|\berr\b|\*\*\* ",
    re.IGNORECASE,
)
_WARNING = re.compile(r"\b(?:warning|note)\b|Warning:")
_WORD = re.compile(r"[^\W\d_]{2,}")
_LONGEST_LINE = 240  # characters
_MOST_UNUSUAL_LINES = 4  # with more, the output is too varied for a line to stand out


def states_error(text: str) -> bool:
    return bool(_ERROR.search(text))


@memoized
def reason_for_failure(result: Block) -> str:
    """Return the lines of a failed call's result that best say why, with "…" where others are left out."""
    text = text_of(result)
    slack = 2 if has_placeholder(text) else 1.5  # saving a little is not worth a placeholder, or a second one
    if len(text) <= slack * tuning.LONGEST_SHORT_RESULT:
        return text
    lines = [line for line in text.split("\n") if line.strip() and not has_placeholder(line)] or [""]
    chosen: dict[frozenset[str], tuple[int, str]] = {}  # by its words, so that no line stays twice
    room = tuning.LONGEST_SHORT_RESULT
    for at in _most_telling_first(lines):
        line = _part_around_error(lines[at])
        words = frozenset(_WORD.findall(line.lower()))
        length = len(line) + len("\n…\n")
        if words not in chosen and length <= room:
            chosen[words] = at, line
            room -= length
    kept, expected = [], 0
    for at, line in sorted(chosen.values()):
        if at != expected:
            kept.append("…")
        kept.append(line)
        expected = at + 1
    return "\n".join(kept)


def _most_telling_first(lines: Sequence[str]) -> list[int]:
    """Return the positions of the lines worth keeping: errors, unusual lines, what follows them, the ends.

    A line is unusual if no other starts with the same word, since routine output repeats itself.
    """
    first_words = [word[0] if (word := _WORD.search(line)) else "" for line in lines]
    counts = Counter(first_words)
    unusual = [at for at, word in enumerate(first_words) if counts[word] == 1]
    if len(unusual) > _MOST_UNUSUAL_LINES:
        unusual = []
    errors = [at for at, line in enumerate(lines) if _ERROR.search(line) or _points_at_source(line)]
    suspects = [at for at, line in enumerate(lines) if _TROUBLE.search(line)]
    suspects.sort(key=lambda at: counts[first_words[at]])
    errors = errors or suspects
    last = len(lines) - 1
    # A compiler's first error is the cause of the rest, and a traceback's last is.
    wanted = [*errors[:1], *errors[-1:], last, *unusual, *errors, *(at + 1 for at in errors)]
    wanted += [last - 1, 0, last - 2]
    return [at for at in wanted if 0 <= at <= last]


def _points_at_source(line: str) -> bool:
    """Tell whether a line has the form "file:line: message", and is more than a warning."""
    return bool(_SOURCE_LOCATION.search(line)) and not _WARNING.search(line)


def _part_around_error(line: str) -> str:
    """Return a line or, if it is too long, the part of it around the first sign of an error."""
    if len(line) <= _LONGEST_LINE:
        return line
    found = _ERROR.search(line) or _TROUBLE.search(line)
    start = max((found.start() if found else 0) - _LONGEST_LINE // 3, 0)
    end = start + _LONGEST_LINE
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
