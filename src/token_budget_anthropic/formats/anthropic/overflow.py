"""Picking the figures out of an error that is known to be an overflow, whatever its wording."""

import re
from itertools import combinations

_FEWEST, _MOST = 512, 20_000_000  # tokens; a figure outside these is a status, a count of messages or a time
_CONTEXT = 40  # characters before a figure that may say what it is
_FIGURE = re.compile(r"(?<![\w.,-])(?:\d{1,3}(?:,\d{3})+|\d{1,9})(?![\w-]|[.,]\d)")
_NOT_TOKENS = re.compile(r"\W{0,2}(?:char|byte|[kmg]i?b\b|word|message|ms\b|second)", re.IGNORECASE)
_NOT_A_SIZE = re.compile(r"\b(?:by|code|status|id|port|remove|drop)\W{1,3}$|\w:$", re.IGNORECASE)
_UNIT_AFTER = re.compile(r"[ )-]{1,2}(?:\w+ )?tokens?\b", re.IGNORECASE)
_UNIT_BEFORE = re.compile(
    r"(?:tokens?|length|window|ctx|(?:context|token) \w+)(?: of| is)?\W{1,3}$", re.IGNORECASE
)
_REPLY = r"(?:output|completion|reply|response|generat\w+|(?:max.?)?new.?tokens|max.?tokens)"
_LIMIT = re.compile(r"(?:max|limit|window|allow|capacity|at most|up to|only|exceed|than)\D*$", re.IGNORECASE)
_SIZE = re.compile(
    r"\b(?:got|has|have|sent|received|requested|contains|was|actual|current)\b\D*$", re.IGNORECASE
)


def token_figures(words: str) -> dict[str, str]:
    """Return the `size`, the `limit` and the `reserve`, as far as the words leave no doubt."""
    lead_by_figure: dict[int, str] = {}  # each figure, with the words that lead up to it
    reserve, in_tokens = 0, False
    for found in _FIGURE.finditer(words):
        figure, rest = int(found[0].replace(",", "")), words[found.end() :]
        lead = words[max(found.start() - _CONTEXT, 0) : found.start()]
        if figure in lead_by_figure or _NOT_TOKENS.match(rest) or _NOT_A_SIZE.search(lead):
            continue
        if _is_for_reply(lead, rest):
            reserve = reserve or figure
        elif _FEWEST <= figure <= _MOST:
            lead_by_figure[figure] = lead
            in_tokens = in_tokens or bool(_UNIT_AFTER.match(rest) or _UNIT_BEFORE.search(lead))
    for one, other in combinations(sorted(lead_by_figure), 2):
        if len(lead_by_figure) > 2 and other - one == reserve:  # the total of the size and the reserve
            del lead_by_figure[other]
    if len(lead_by_figure) < 2 and not in_tokens:  # a lone figure with no unit may be an error code
        return {}
    figures = _size_and_limit(lead_by_figure, reserve)
    return {name: str(figure) for name, figure in figures.items()}


def _is_for_reply(lead: str, rest: str) -> bool:
    """Tell whether the words before and after a figure say that it counts the reply's tokens."""
    return bool(
        re.search(
            rf"(?<!\+ )(?<!and )(?<!plus )\b{_REPLY}(?: tokens)?[ :=(]*(?:of |is )?$", lead, re.IGNORECASE
        )
        or re.match(rf" (?:tokens )?(?:(?:in|for|of) (?:the )?)?{_REPLY}", rest, re.IGNORECASE)
    )


def _size_and_limit(lead_by_figure: dict[int, str], reserve: int) -> dict[str, int]:
    """Decide which figure is the request's size and which is the limit. Return {} if that is unclear."""
    limits = [
        figure for figure, lead in lead_by_figure.items() if _LIMIT.search(lead) and not _SIZE.search(lead)
    ]
    if len(lead_by_figure) == 1 and limits:
        return {"limit": limits[0]}
    if len(lead_by_figure) != 2:
        return {}
    smaller, larger = sorted(lead_by_figure)
    if limits == [larger] and smaller + reserve > larger:
        return {"size": smaller, "limit": larger, "reserve": reserve}
    return {} if limits == [larger] else {"size": larger, "limit": smaller}
