"""Remedies that learn a fact from a refusal: a limit, something that the platform lacks, or a stray field."""

from typing import NamedTuple

from ...core.errors import TokenBudgetError
from ...core.values import Json
from ...counting.media import is_guessed
from ...engine.cut.window import finish
from ...engine.draft import Draft
from ...engine.limits import Limit, byte_limit, media_limit
from ...formats.anthropic.errors import Refusal
from ..operations import Learned
from ..state import State
from .places import Named, places_in
from .suspects import is_optional

# By this much a request is taken to be over a limit that is not told: if one nearly as large was accepted,
# if none was, and if the retry has been refused too.
_JUST_OVER, _OVER, _FAR_OVER = 1.25, 1.5, 2


class Case(NamedTuple):
    """All that a remedy works on. It returns False if there is nothing more that it could try."""

    state: State
    refusal: Refusal
    draft: Draft  # the request that was refused
    growth: int  # the tokens that changes have since added to it
    named: list[Named]  # what each path leads to; never empty
    repeats: int = 0  # how often in a row this remedy has been tried for this reason

    def retry(self) -> Draft:
        """Return what would be sent now. Raise if nothing can be."""
        return finish(self.state.engine().prepare(self.state.history.live))[1]


def learn(case: Case) -> bool:
    """Take the refusal at its word."""
    refusal = case.refusal
    facts: Json = {**refusal.teaches, **({refusal.limits: refusal.limit} if refusal.limit else {})}
    if refusal.reserve:
        facts["reserve"] = max(refusal.reserve, case.state.lessons.facts.get("reserve", 0))
    _keep(case.state, {name: value for name, value in facts.items() if name})
    if refusal.limits == "window" and refusal.size:
        _correct_count(case, refusal.size)
    return True


def guess_limit(case: Case) -> bool:
    """Keep a limit below the request's size, unless no request could meet it."""
    state, draft, name = case.state, case.draft, case.refusal.limits
    before, reserve = Learned(state.lessons), 0
    if name == "window":
        size, accepted = state.calibration.used(draft.count), state.lessons.last_prompt
        if _may_be_miscounted(case, size):
            _correct_count(case, int(max(size, state.settings.limit) * _JUST_OVER))
            return True
        reserve = max(state.settings.reserve, state.lessons.facts.get("reserve", 0))
    else:
        size, accepted = _sizes(
            case, byte_limit(state.settings, 0) if name == "request_bytes" else media_limit(0)
        )
    if case.repeats:
        limit = size / _FAR_OVER
    else:
        limit = min(accepted, size / _JUST_OVER) if accepted >= size / _FAR_OVER else size / _OVER
    _keep(state, {name: max(int(limit), 1) + reserve})
    try:
        case.retry()
    except TokenBudgetError:
        state.apply(before)
    return True


def _may_be_miscounted(case: Case, size: int) -> bool:
    """Tell whether the count is more likely to be wrong than the window."""
    state = case.state
    near = not state.calibration.anchored and size * _JUST_OVER > state.settings.model.window > size
    return bool(near or case.refusal.limit or any(map(is_guessed, case.draft.count.read()[1])))


def _sizes(case: Case, measure: Limit) -> tuple[int, int]:
    """Return the size of the refused request, and that of the last one that was accepted, or 0."""
    messages = case.draft.system + case.draft.messages
    reply = max((at for at, message in enumerate(messages) if message.side == "assistant"), default=0)
    return measure.of_all(messages), measure.of_all(messages[:reply]) if case.state.lessons.last_prompt else 0


def learn_stray(case: Case) -> bool:
    """Leave the field out wherever it stands, now and later."""
    (among, place, keys, type), field = case.named[0], case.refusal.field
    if place and keys and keys != (field,):  # it lies deep in the block
        strays = {".".join([place.block.data["type"], *keys, *([] if keys[-1] == field else [field])])}
    elif type := place.block.data["type"] if place else type:
        blocks = (each.block for each in places_in(case.draft.given) if each.block.data["type"] == type)
        strays = {f"{type}.{field}" for block in blocks if is_optional(block, field)}
    else:  # only a system message has fields of its own, so any other loses all at once
        fields = [(each.message.side, each.message.hints.get("fields", {})) for each in among]
        strays = {
            f".{key}"
            for side, own in fields
            if field in own
            for key in own
            if key == field or side != "system"
        }
    if strays:
        _keep(case.state, {"strays": sorted(strays.union(case.state.lessons.facts.get("strays", ())))})
    return True


def _keep(state: State, facts: Json) -> None:
    state.apply(Learned(state.lessons._replace(facts=state.lessons.facts | facts)))


def _correct_count(case: Case, true: int) -> None:
    state, true = case.state, max(true + case.growth, 1)
    calibration, sizes = state.calibration.corrected(case.draft.count, true, state.settings.limit)
    state.apply(Learned(calibration=calibration, sizes=sizes))
