"""Converting messages and cuts to and from their saved JSON form."""

from typing import Any

from ...core.errors import InputError, under
from ...core.values import Json, plain
from ...counting.media import media_of, remember_pages
from ...formats.anthropic.given import read_label
from ...formats.anthropic.loading import load_content
from ...formats.anthropic.messages import hints_in
from ...model.block import Block, walk
from ...model.message import Label, Message, Origin
from ..operations import Cut
from ..state import State


def saved_message(message: Message, state: State) -> Json:
    """Return a message as JSON, without the fields that have their default.

    In a cut's version of a stored message, an unchanged block is saved as its index in the stored message.
    Each PDF's pages and tokens are saved too, so that loading need not parse it again.
    """
    label, defaults = message.label._asdict(), Label._field_defaults
    saved = {key: value for key, value in label.items() if defaults.get(key, ...) != value}
    saved |= {"order": message.order, "content": message.wire}
    stored = state.history.messages.get(message.id, message)
    if stored is not message and type(stored.wire) is list and type(message.wire) is list:
        saved["content"] = [stored.wire.index(data) if data in stored.wire else data for data in message.wire]
    if message.original is not None:
        saved["original"] = message.original
    if message.origin:
        saved["origin"] = message.origin._asdict()
    estimate = state.settings.estimator.block
    if pdfs := [[media.pages, estimate(pdf)] for pdf in _pdfs(message) if (media := media_of(pdf))]:
        saved["pdfs"] = pdfs
    return {key: plain(value) for key, value in saved.items()}


def loaded_message(saved: Json, state: State) -> Message:
    """Return the message that `saved_message` saved. Raise `InputError` if it is not valid."""
    label = read_label(Label(**{key: saved[key] for key in Label._fields if key in saved}))
    specs, content, stored = state.settings.specs, saved["content"], state.history.messages.get(label.id)
    if stored and type(content) is list:
        blocks: dict[int, Any] = dict(enumerate(stored.wire))
        content = [blocks.get(item) if type(item) is int else item for item in content]
    wire = load_content(content, specs, "content")
    origin = Origin(**plain(saved["origin"])) if "origin" in saved else None
    hints, original = hints_in(label.metadata), plain(saved.get("original"))
    message = Message(label, wire, hints, specs, saved["order"], origin, original)
    if message.role.holds_results and not message.has_results:
        raise InputError("holds no tool result", "content")
    for pdf, (pages, tokens) in zip(_pdfs(message), saved["pdfs"], strict=False) if "pdfs" in saved else ():
        remember_pages(pdf, pages)
        state.settings.estimator.remember(pdf, tokens)
    return message


def saved_cut(cut: Cut, state: State) -> Json:
    """Return a cut as JSON. A version is null if it is evicted, and true if it is the stored message."""
    stored = state.history.messages
    versions = {
        id: version and (version is stored.get(id) or saved_message(version, state))
        for id, version in cut.versions.items()
    }
    return {**cut._asdict(), "versions": versions}


def loaded_cut(saved: Json, state: State) -> Cut:
    """Return the cut that `saved_cut` saved. The state must already hold the stored messages."""
    versions: dict[str, Message | None] = {}
    for id, item in saved["versions"].items():
        stored = state.history.messages.get(id)
        if item is None or item is True:
            versions[id] = item and stored
            continue
        with under("versions", id):
            version = versions[id] = loaded_message(item, state)
            if version.id != id or not (version.note or (stored and stored.order == version.order)):
                raise InputError("is not one of the messages")
    return Cut(**{**saved, "versions": versions})


def _pdfs(message: Message) -> list[Block]:
    """Return the message's PDF blocks, at any depth."""
    blocks = walk(message.blocks) if "media" in message.traits else ()
    return [b for b in blocks if b.spec.media and b.spec.media[1] == "pages" and not b.has_text_source]
