"""The outcome of one check."""

from typing import Literal, NamedTuple

from .diffs import Difference, render, summary

Status = Literal["exact", "lossy", "failed", "errored", "n/a"]
WORST_LAST: tuple[str, ...] = ("n/a", "exact", "lossy", "failed", "errored")


class Result(NamedTuple):
    """The outcome of one case: "exact" (it passed), "lossy", "failed", "errored" or "n/a".

    `detail` says why in one line, and `diff` shows what changed.
    """

    status: Status
    detail: str = ""
    diff: str = ""

    @property
    def passed(self) -> bool:
        """Whether the status is "exact" or "n/a"."""
        return self.status in ("exact", "n/a")


def compared(found: list[Difference], otherwise: Status = "failed") -> Result:
    """Return "exact" if no differences were found, or else the status `otherwise` with a diff of them."""
    return Result(otherwise, summary(found), render(found)) if found else Result("exact")
