"""Saving a budget's state as JSON, and loading it. `spec/schemas/budget.json` describes the format."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

from ..convert.given import read_label
from ..convert.hints import hints_in
from ..convert.loading import load_content
from ..core.errors import InputError
from ..core.values import Json, expect, omit, plain
from ..counting.calibration import Calibration
from ..counting.estimator import Estimator
from ..counting.media import media_of, remember_pages
from ..counting.settings import Settings
from ..counting.usage import Usage
from ..model.block import Block, walk
from ..model.message import Label, Message, Origin, order_of
from ..specs import default_specs
from ..specs.saved import check_saved
from .format1 import migrated
from .history import History
from .records import Cut, Learned, Lessons, Reset, Sent, Spent, Stored
from .state import State

FORMAT = 2


def save(state: State) -> Json:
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
        "messages": [_saved(message, settings.estimator) for message in history.messages.values()],
        "cuts": [saved_cut(cut, history, settings.estimator) for cut in history.cuts],
        "committed": {"freed": history.freed, "strategy": history.strategy},
        **saved_learning(state, state.sizes),
        "sent": state.sent and plain(state.sent._asdict()),
    }


def saved_learning(state: State, blocks: Container[str]) -> Json:
    """Return what replies and refusals have taught. Of the sizes, only those of these blocks are saved."""
    total, dollars = state.spending.totals()
    sizes: Json = {}
    for name, (tokens, generation) in state.sizes.items():
        if name in blocks:
            sizes.setdefault(generation, {})[name] = tokens
    learned = {"calibration": state.calibration._asdict(), "lessons": plain(state.lessons._asdict())}
    return {"sizes": sizes, **learned, "spent": {**total._asdict(), "known_cost": dollars}}


def saved_cut(cut: Cut, history: History, estimator: Estimator) -> Json:
    versions = {id: m and _saved(m, estimator, history.messages.get(id)) for id, m in cut.versions.items()}
    return {**cut._asdict(), "versions": versions}


def _saved(message: Message, estimator: Estimator, stored: Message | None = None) -> Json:
    """In a version of a `stored` message, a block that is unchanged is saved as its position there."""
    defaults = Label._field_defaults
    saved = {
        key: plain(value) for key, value in message.label._asdict().items() if defaults.get(key, ...) != value
    }
    own = [block for block in message.blocks if not stored or block not in stored.blocks]
    saved["order"], saved["content"] = message.order, plain(message.wire)
    if stored and isinstance(message.wire, list):
        saved["content"] = [plain(b.data) if b in own else stored.blocks.index(b) for b in message.blocks]
    if message.original is not None:
        saved["original"] = plain(message.original)
    if message.origin:
        saved["origin"] = plain(message.origin._asdict())
    if pdfs := [[media.pages, estimator.block(block)] for block in _pdfs(own) if (media := media_of(block))]:
        saved["pdfs"] = pdfs
    return saved


def load(saved: Any, given: Json) -> State:
    """Return the state that the saved records build. `given` holds the options that are not saved."""
    with _under("state"):
        version = expect(saved, dict).get("format")
        if type(version) is not int or not 1 <= version <= FORMAT:
            raise InputError(f"is {version!r:.40}, but this release reads formats 1 to {FORMAT}", "format")
        check_saved(saved, "budget" if version == FORMAT else "budget-1")
    if missing := [name for name in saved["needs"] if name not in given]:
        raise InputError(f"was not saved, but the budget had one; pass {missing[0]}= again", missing[0])
    strategy = given.pop("strategy", None)
    state = State(Settings(**saved["settings"] | given), strategy)
    with _under("state"):
        _apply(migrated(saved, state.settings) if version == 1 else saved, state)
    return state


def _apply(saved: Json, state: State) -> None:
    history, last = state.history, None
    for at, item in enumerate(saved["messages"]):
        with _under("messages", at):
            message = _loaded(item, state.settings)
        if message.id in history.messages or (last and order_of(last) >= order_of(message)):
            raise InputError("has an id twice, or is out of order", "messages")
        state.apply(Stored(last := message))
    state.apply(Reset(**saved["committed"]))
    for at, cut in enumerate(saved["cuts"]):
        with _under("cuts", at):
            state.apply(loaded_cut(cut, state))
    apply_learned(saved, state)
    if saved["sent"]:
        state.apply(Sent(**plain(saved["sent"])))


def apply_learned(saved: Json, state: State, same_model: bool = True) -> None:
    sizes = {name: (tokens, by) for by, some in saved["sizes"].items() for name, tokens in some.items()}
    lessons = Lessons(**plain(saved["lessons"])) if same_model else None
    state.apply(Learned(lessons, Calibration(**saved["calibration"]), sizes))
    state.apply(Spent(Usage(**omit(saved["spent"], "known_cost")), saved["spent"]["known_cost"]))


def loaded_cut(saved: Json, state: State) -> Cut:
    versions: dict[str, Message | None] = {}
    for id, item in saved["versions"].items():
        with _under("versions", id):
            stored = state.history.messages.get(id)
            version = versions[id] = item and _loaded(item, state.settings, stored)
            if version and not (
                version.id == id and (version.note or (stored and stored.order == version.order))
            ):
                raise InputError("is not one of the messages")
    return Cut(**{**saved, "versions": versions})


def _loaded(saved: Json, settings: Settings, stored: Message | None = None) -> Message:
    label = read_label(Label(**{key: saved[key] for key in Label._fields if key in saved}))
    specs, content, kept = settings.specs, saved["content"], dict(enumerate(stored.blocks)) if stored else {}
    blocks = None
    if kept and isinstance(content, list):
        own = iter(
            load_content(
                [item for item in content if type(item) is not int or item not in kept], specs, "content"
            )
        )
        blocks = [
            kept[item] if type(item) is int else Block(expect(next(own), dict), specs) for item in content
        ]
    wire = load_content(content, specs, "content") if blocks is None else [block.data for block in blocks]
    origin = Origin(**plain(saved["origin"])) if "origin" in saved else None
    message = Message(
        label,
        wire,
        hints_in(label.metadata),
        specs,
        saved["order"],
        origin,
        plain(saved.get("original")),
        blocks,
    )
    if message.role.holds_results and not any(block.is_result for block in message.blocks):
        raise InputError("holds no tool result", "content")
    if "pdfs" in saved:
        new = [block for block in message.blocks if block not in kept.values()]
        for block, (pages, tokens) in zip(_pdfs(new), saved["pdfs"], strict=False):
            remember_pages(block, pages)
            settings.estimator.remember(block, tokens)
    same = stored and (message.label, message.wire, message.origin) == (
        stored.label,
        stored.wire,
        stored.origin,
    )
    return stored if stored and same else message


def _pdfs(blocks: list[Block]) -> Iterator[Block]:
    return (b for b in walk(blocks) if b.spec.media and b.spec.media[1] == "pages" and not b.is_written)


@contextmanager
def _under(*steps: str | int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error.under(*steps) from None
