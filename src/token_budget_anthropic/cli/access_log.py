"""What `serve` prints: a line for each request, and the totals. It prints no key and no message text."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic, strftime

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..core.events import Event
from ..counting.usage import Usage
from ..proxy.app import is_own_route
from ..proxy.errors import ERROR_HEADER
from .terminal import say

_LONGEST_NAME = 60  # characters that are shown of a path or a name


@dataclass
class _Entry:
    """What became of one request."""

    is_own: bool  # whether it was for a route of the proxy's own, which the totals leave out
    status: int | None = None
    error: str = ""  # the code of an error of our own
    is_complete: bool = False
    events: list[Event] = field(default_factory=list)


class AccessLog(logging.Handler):
    """Give the manager `note` as its `on_event`. On leaving a `with` block, it prints the totals."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._entry: ContextVar[_Entry] = ContextVar("entry")
        self._printer = ThreadPoolExecutor(1)  # so that a blocked or closed terminal holds up no request
        self._requests = self._cuts = self._unpriced = 0
        self._usage = Usage()  # its cost is that of the replies whose price is known

    def __enter__(self) -> None:
        logging.getLogger("token_budget_anthropic").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("token_budget_anthropic").removeHandler(self)
        parts = [_counted(self._requests, "request"), _described(self._usage), _counted(self._cuts, "cut")]
        if self._unpriced:
            parts.append(f"the cost leaves out {self._unpriced:,} with no known price")
        self._printer.submit(say, "Total: " + ", ".join(parts))
        self._printer.shutdown()

    def emit(self, record: logging.LogRecord) -> None:
        """Print trouble with the store or the log. Events are on their requests' lines already."""
        if not hasattr(record, "event"):
            self._printer.submit(say, f"warning: {record.getMessage()}", err=True)

    def note(self, event: Event) -> None:
        self._entry.get().events.append(event)

    def around(self, app: ASGIApp) -> ASGIApp:
        """Wrap an ASGI app, so that a line is printed for each request but health checks."""

        async def logged(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http" or scope["path"] == "/token-budget/health":
                return await app(scope, receive, send)
            entry, began = _Entry(is_own_route(scope["path"])), monotonic()

            async def watched(message: Message) -> None:
                if message["type"] == "http.response.start":
                    entry.status = message["status"]
                    entry.error = dict(message["headers"]).get(ERROR_HEADER.encode(), b"").decode("latin-1")
                else:
                    entry.is_complete = not message.get("more_body")
                await send(message)

            token = self._entry.set(entry)
            try:
                return await app(scope, receive, watched)
            finally:
                self._entry.reset(token)
                self._record(f"{scope['method']} {_shortened(scope['path'])}", entry, monotonic() - began)

        return logged

    def _record(self, route: str, entry: _Entry, seconds: float) -> None:
        """Print a finished request's line, and add it to the totals."""
        replies = [event.usage for event in entry.events if event.kind == "usage"]
        kinds = Counter(event.kind for event in entry.events)
        cut = Counter(event.code for event in entry.events if event.kind == "eviction" for _ in event.ids)
        self._requests += 0 if entry.is_own else 1
        self._cuts += bool(cut)
        self._unpriced += sum(usage.cost is None for usage in replies)
        self._usage = sum((usage._replace(cost=usage.cost or 0) for usage in replies), self._usage)

        conversation = entry.events and entry.events[0].conversation
        parts = [
            strftime("%H:%M:%S"),
            f"{route} {entry.status or '-'}",
            f"{seconds:.1f}s",
            conversation and f"[{_shortened(conversation)}]",
            replies and _described(sum(replies, Usage())),
            cut
            and "cut: "
            + ", ".join(f"{_counted(count, 'message')} {action}" for action, count in cut.items()),
            kinds["mend"] and f"{kinds['mend']} repaired",
            kinds["retry"] and f"{kinds['retry']} retried",
            entry.error and f"error: {entry.error}",
            not entry.is_complete and "broken off",
            *(f"warning: {event.message}" for event in entry.events if _is_trouble(event)),
        ]
        self._printer.submit(say, "  ".join(" ".join(str(part).splitlines()) for part in parts if part))


def _is_trouble(event: Event) -> bool:
    """A budget that is nearly full is no news, since each line shows the request's size."""
    return event.kind == "warning" and event.code != "nearly_full"


def _described(usage: Usage) -> str:
    cached = usage.cache_read_input_tokens / (usage.total_input_tokens or 1)
    cost = "price unknown" if usage.cost is None else f"${usage.cost:,.4f}"
    return f"{usage.total_input_tokens:,} in ({cached:.0%} cached), {usage.output_tokens:,} out, {cost}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
