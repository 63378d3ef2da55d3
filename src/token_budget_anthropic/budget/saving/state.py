"""Saving a budget's state as JSON, and loading it. `spec/schemas/budget.json` describes the format."""

from json import dumps, loads
from typing import Any

from ...core.errors import InputError, under
from ...core.values import Json, expect, omit, plain
from ...counting.calibration import Calibration
from ...counting.count import Sizes
from ...counting.settings import Settings
from ...counting.usage import Usage
from ...model.message import order_of
from ...specs import default_specs
from ...specs.saved import check_saved
from ..lessons import Lessons
from ..operations import Committed, Learned, Sent
from ..payoff import Caching, Payoff, Pending, loaded_request
from ..spending import Spending
from ..state import State
from . import format1, format2
from .messages import loaded_cut, loaded_message, saved_cut, saved_message

FORMAT = 3


def save(state: State) -> Json:
    """Return the state as JSON. Its `needs` names the options that JSON cannot hold."""
    settings, history = state.settings, state.history
    unsaved = {
        "strategy": state.strategy is not None,
        "tokenizer": callable(settings.tokenizer),
        "specs": settings.specs is not default_specs(),
    }
    return {
        "format": FORMAT,
        "settings": plain(settings.to_dict() | ({"tokenizer": None} if unsaved["tokenizer"] else {})),
        "needs": [name for name, needed in unsaved.items() if needed],
        "messages": [saved_message(message, state) for message in history.messages.values()],
        "cuts": [saved_cut(cut, state) for cut in history.cuts],
        "committed": {"freed": history.freed, "strategy": history.strategy},
        **saved_learning(state, state.sizes),
        "sent": state.sent and plain(state.sent._asdict()),
        "caching": loads(dumps(state.caching._asdict())),
    }


def saved_learning(state: State, sizes: Sizes) -> Json:
    """Return as JSON what replies and rejections have shown: these block sizes, corrections and spending."""
    total, dollars = state.spending.totals()
    sizes_by_generation: Json = {}
    for digest, (tokens, generation) in sizes.items():
        sizes_by_generation.setdefault(generation, {})[digest] = tokens
    learned = {"calibration": state.calibration._asdict(), "lessons": plain(state.lessons._asdict())}
    return {"sizes": sizes_by_generation, **learned, "spent": {**total._asdict(), "known_cost": dollars}}


def load(saved: Any, unsaved_options: Json) -> State:
    """Return the state that `save` saved, in this release or an earlier one.

    `unsaved_options` holds the strategy, tokenizer and specs, which JSON cannot.
    """
    with under("state"):
        version = expect(saved, dict).get("format")
        if type(version) is not int or not 1 <= version <= FORMAT:
            raise InputError(f"is {version!r:.40}, but this release reads formats 1 to {FORMAT}", "format")
        saved = format2.migrate(saved) if version == 2 else saved
        check_saved(saved, "budget-1" if version == 1 else "budget")
    if missing := [name for name in saved["needs"] if name not in unsaved_options]:
        raise InputError(f"was not saved, but the budget had one; pass {missing[0]}= again", missing[0])
    strategy = unsaved_options.pop("strategy", None)
    state = State(Settings(**saved["settings"] | unsaved_options), strategy)
    with under("state"):
        if version == 1:
            saved = format2.migrate({**saved, **format1.migrate(saved, state.settings)})
        _apply_saved(saved, state)
    return state


def _apply_saved(saved: Json, state: State) -> None:
    """Fill an empty state from a saved budget in the current format, by applying operations."""
    history, previous = state.history, None
    for at, item in enumerate(saved["messages"]):
        with under("messages", at):
            message = loaded_message(item, state)
        if message.id in history.messages or (previous and order_of(previous) >= order_of(message)):
            raise InputError("has an id twice, or is out of order", "messages")
        state.apply(message)
        previous = message
    state.apply(Committed(**saved["committed"]))
    for at, cut in enumerate(saved["cuts"]):
        with under("cuts", at):
            state.apply(loaded_cut(cut, state))
    apply_learned(saved, state)
    if saved["sent"]:
        state.apply(Sent(**plain(saved["sent"])))
    if "caching" in saved:
        state.apply(_loaded_caching(**plain(saved["caching"])))


def _loaded_caching(recent: Json, last: Any, pending: Any) -> Caching:
    return Caching(
        {name: Payoff(*payoff) for name, payoff in recent.items()},
        last and loaded_request(last),
        pending and Pending(loaded_request(pending[0]), *pending[1:]),
    )


def apply_learned(saved: Json, state: State, same_model: bool = True) -> None:
    """Apply what `saved_learning` saved. What errors showed is skipped unless it is for the same model."""
    sizes = {
        digest: (tokens, generation)
        for generation, tokens_by_digest in saved["sizes"].items()
        for digest, tokens in tokens_by_digest.items()
    }
    lessons = Lessons(**plain(saved["lessons"])) if same_model else None
    state.apply(Learned(lessons, Calibration(**saved["calibration"]), sizes))
    state.apply(Spending(Usage(**omit(saved["spent"], "known_cost")), saved["spent"]["known_cost"]))
