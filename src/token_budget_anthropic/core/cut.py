"""One cut: decide what is protected, let a strategy choose, and mark the gaps that it leaves."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from .messages import Entry
from .units import Size, Unit, linked, order_of
from .window import Window, Write, is_ask, tokens

# A cut costs one cache miss, and a deep one costs context. So it makes room for about this many more
# units, but frees between these shares of the room that protected messages leave.
UNITS_BETWEEN_CUTS = 22
SHALLOW, DEEP = 0.38, 0.5

GAP = "[Messages were removed here to save space. Work done in them need not be repeated.]"


def protect(
    entries: Sequence[Entry], size: Size, limit: int, needed: Collection[Entry], wanted: Collection[Entry]
) -> list[Unit]:
    """Return the entries as units, less old gap notes, with the protected ones marked.

    Pinned and system messages, the first and the last request, all that the model has yet to answer
    and the `needed` entries are protected. So are the last reply and the `wanted` ones, if there is room.
    """
    real = [entry for entry in entries if entry.note != "gap"]
    replies = [at for at, entry in enumerate(real) if entry.label.role == "assistant"]
    unanswered = real[replies[-1] + 1 :] if replies else []
    must = {*needed, *real[-1:], *(entry for entry in unanswered if entry.speech() is not entry)}
    must.update(entry for entry in real if entry.label.pinned or entry.label.role == "system")
    must.update(ask for ends in (real, real[::-1]) if (ask := next(filter(is_ask, ends), None)))
    should = {*must, *wanted, *unanswered, *(real[at] for at in replies[-1:])}

    units = [Unit(group, size) for group in linked(real)]
    chosen = [unit for unit in units if not should.isdisjoint(unit.entries)]
    if tokens(chosen) > limit:
        chosen = [unit for unit in chosen if not must.isdisjoint(unit.entries)]
    for unit in chosen:
        unit.protected = True
    return units


def window_of(units: Sequence[Unit], size: Size, limit: int, write: Write, can_wait: bool) -> Window:
    room = max(limit - tokens(unit for unit in units if unit.protected), 0)
    recent = [unit for unit in units if not unit.protected][-UNITS_BETWEEN_CUTS:]
    freed = min(max(tokens(recent), SHALLOW * room), DEEP * room)
    return Window(units, limit, limit - int(freed), size, write, can_wait)


def close_gaps(before: Sequence[Entry], units: Sequence[Unit], write: Write) -> list[Entry]:
    """Return the kept entries in order, with a note after each request whose answer has gone."""
    asks = [at for at, entry in enumerate(before) if is_ask(entry)]
    opening = before[asks[0]].order if asks else 0  # a greeting ahead of the first request goes
    units = [unit for unit in units if unit.protected or unit.entries[0].order >= opening]
    kept = [entry for unit in units for entry in unit.entries]
    staying = {entry.label.id for entry in kept}
    summarised = {entry.order for entry in kept if entry.note == "summary"}
    notes = []
    for start, end in pairwise([*asks, len(before)]):
        ask, work = before[start], before[start + 1 : end]
        if ask.label.id in staying and ask.order not in summarised and _looks_undone(work, staying):
            old = work[0].note == "gap" and work[0].order == ask.order
            notes.append(work[0] if old else write("gap", GAP, ask))
    return sorted(kept + notes, key=order_of)


def _looks_undone(work: Sequence[Entry], staying: Collection[str]) -> bool:
    if all(entry.label.id in staying for entry in work):
        return False
    last = [entry for entry in work if entry.label.role != "system"][-1]
    return not (last.label.role == "assistant" and last.label.id in staying and last.speech())
