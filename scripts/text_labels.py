"""Cut text into words and gaps, and count each with ctok, so that the fit learns from every word."""

import json
from pathlib import Path

import regex
import yaml

from token_budget_anthropic.counting.text import exact_counter

MODELS = yaml.safe_load((Path(__file__).parents[1] / "spec/models.yaml").read_text("utf-8"))
# The ctok version for each table.
VERSIONS = {name: costs["ctok"] for name, costs in MODELS["tokenizers"].items() if costs.get("table") == name}

# No token crosses the edge of a word, so the counts of the parts add up to that of the whole.
# The tokenizer does not treat Chinese, Korean or astral letters as words.
LETTER = r"[[\p{Alphabetic}\u0300-\u036f]--[\p{Han}\uac00-\ud7a3\U00010000-\U0010ffff]]"
WORD = regex.compile(rf"({LETTER}+(?:['’](?:[stdm]|ll|re|ve)\b)?(?: (?={LETTER}))?)", regex.V1)


class Labels:
    """The exact counts for one generation, kept in a file between runs."""

    def __init__(self, path: Path, version: str) -> None:
        self._path, self._count = path, exact_counter(version)
        self._known: dict[str, int] = json.loads(path.read_text()) if path.exists() else {}

    def count(self, text: str) -> int:
        if text not in self._known:
            self._known[text] = self._count(text)
        return self._known[text]

    def parts(self, text: str) -> list[tuple[str, int]]:
        """Return each word and gap with what it costs in place."""
        parts, priced = WORD.split(text), []
        for at, part in enumerate(parts):
            if at % 2:
                priced.append((part, self.count(part.rstrip(" "))))
            elif part:  # a gap is counted with a one-token word on each side that has a word
                before, after = "a" * (at > 0), "a" * (at < len(parts) - 1)
                priced.append((part, self.count(before + part + after) - len(before + after)))
        return priced

    def save(self) -> None:
        self._path.write_text(json.dumps(self._known))
