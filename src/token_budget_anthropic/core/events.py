"""Telling listeners what a budget did."""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

from .errors import InputError

Kind = Literal["warning", "eviction", "overflow"]


class Event(NamedTuple):
    """`code` tells events of one kind apart; `ids` are the messages concerned."""

    kind: Kind
    code: str
    message: str
    ids: tuple[str, ...] = ()


class Listeners:
    def __init__(self) -> None:
        self._listeners: dict[object, tuple[Kind, Callable[[Event], object]]] = {}

    def add(self, kind: Kind, listener: Callable[[Event], object]) -> Callable[[], object]:
        if kind not in get_args(Kind):
            raise InputError(f"must be one of {', '.join(get_args(Kind))}, not {kind!r}", "event")
        if not callable(listener):
            raise InputError("must be a function that takes an event", "listener")
        key = object()
        self._listeners[key] = (kind, listener)
        return lambda: self._listeners.pop(key, None)

    def emit(self, event: Event) -> None:
        for kind, listener in list(self._listeners.values()):
            if kind == event.kind:
                listener(event)
