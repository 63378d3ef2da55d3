"""Whole requests in another format, to and from a budget's messages.

Under `SOURCE`, a message's metadata names the `format` that it came in. If writing it anew would not give
back what came, it also has those `items`, and the `losses` that it would suffer in another format.
"""

from collections.abc import Container, Iterable
from typing import Any

from ...core.errors import InputError
from ...core.values import Json
from ...model.message import SOURCE, Content
from ...specs.compiled import Role
from ..anthropic.conversion import import_messages, import_system
from ..losses import report_losses
from ..signs import naming_the_format, refuse_other_format
from .alternation import extend_alternating
from .codecs import from_json, to_json
from .format import NativeFormat
from .parts import Conversion
from .source import Source
from .validity import Validity


def import_request(format: NativeFormat, request: Any) -> list[Json]:
    """Return a request's conversation as dicts, each ready for `add_message`."""
    specs, conversion = format.specs, Conversion(format.tables, exact=True)
    with naming_the_format(request, format.name, specs):
        native = format.checked(request)
        system, sources = format.read_sources(native, conversion)
        done = [import_system(source.message["content"], specs)[0] for source in system]
        try:
            done += import_messages([source.message for source in sources], specs)
        except InputError as error:
            error.steps = ("messages", sources[int(error.steps[1])].at, *error.steps[2:])
            raise
    if conversion.has_foreign_part or ("system" in native and not system):
        refuse_other_format(native, format.name, specs)
    for message, source in zip(done, system + sources, strict=True):
        message.setdefault("metadata", {})[SOURCE] = stored_source(format, source)
    return done


def stored_source(format: NativeFormat, source: Source) -> Json:
    """Return what a message's metadata must hold for it to be converted back exactly."""
    if source.exact:
        return {"format": format.name}
    stored = {"format": format.name, "items": to_json(source.items)}
    return {**stored, "losses": source.losses} if source.losses else stored


def export_messages(
    format: NativeFormat,
    parts: Iterable[tuple[Role, Content, Json]],
    metadata: Iterable[Json | None],
    model: str | None = None,
    after_gaps: Container[int] = (),
) -> Json:
    """Convert stored messages to a request's `messages`, and `system` if the format has that.

    `parts` has each message's role, content and hints. `model` is given only for a budget's context. The
    format's own rules repair a context, and any list with a message that came in another format.
    `after_gaps` are the positions of the messages that the app did not add right after the one before them.
    """
    system: list[Json] = []
    items: list[Json] = []
    conversion, must_repair = Conversion(format.tables), model is not None
    for at, ((role, content, hints), stored) in enumerate(zip(parts, metadata, strict=True)):
        source = stored.get(SOURCE) if stored else None
        is_native = type(source) is dict and source.get("format") == format.name
        message = {"role": role.sent_as, "content": content}
        try:
            if is_native and source and "items" in source:
                written = _rewritten(format, message, from_json(source["items"]), conversion)
            else:
                conversion.pairs = []
                written = format.write_items(message, conversion, [])
            if "fields" in hints:
                conversion.note_unmapped("message", hints["fields"].items(), {})
            if conversion.losses:
                report_losses(conversion.losses, format.name)
                conversion.losses = {}
        except InputError as error:
            raise error.under("messages", at) from None
        must_repair |= not is_native
        if role.top_level and not hints.get("inline"):
            system += written
        elif at in after_gaps:
            extend_alternating(items, written, format, model or "")
        else:
            items += written
    request = format.join(system, items)
    return Validity(format, request, model or "", is_whole=False).repaired() if must_repair else request


def _rewritten(format: NativeFormat, message: Json, items: list[Json], conversion: Conversion) -> list[Json]:
    """Return the `items` that a message came from, or new ones if it has been edited since."""
    old = format.read_items(items, Conversion(format.tables))
    if len(old) == 1 and old[0].message == message:
        return items
    same_role = old and old[0].message["role"] == message["role"]
    return format.write_message(message, items if same_role else [], conversion)
