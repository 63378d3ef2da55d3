"""`TokenBudget`, the public class that holds one conversation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self, get_args, overload

from ..core.coroutines import run_without_waiting
from ..core.errors import InputError, TokenBudgetError
from ..core.events import Change, Event, Kind
from ..core.values import Json, copied, describe, plain
from ..counting.calibration import Calibration
from ..counting.estimator import Tokenizer
from ..counting.settings import Settings
from ..counting.usage import Usage
from ..engine.body import read_options, write_request
from ..engine.cut.window import Strategy
from ..engine.recall.pages import answer, page_size
from ..formats.anthropic.view import MessageView
from ..formats.protocol import find_format
from ..model.message import HINTS, Label, Message
from ..specs import Specs
from . import editing
from .context import Context, next_context, repair_of, to_anthropic_messages
from .following import follow
from .operations import Committed, Learned, Removed
from .payoff import Caching
from .positions import faults_by_position
from .saving.state import load, save
from .state import State


class Stats(NamedTuple):
    """A budget's size and its counts of messages.

    `tokens_used` is the size of the next request before any new cut, so it can be over the budget.
    """

    tokens_used: int
    tokens_remaining: int
    max_tokens: int
    reserve: int
    message_count: int
    pinned_count: int
    evicted_count: int


class TokenBudget:
    """Holds one conversation, and produces requests that are valid and fit a token budget.

    When the conversation outgrows the budget, a cut shortens or leaves out (evicts) older messages. They
    stay stored, and `recover` returns them. Use a budget from one thread at a time.

    Args:
        max_tokens: The budget. The default is the model's context window.
        reserve: Tokens of the budget to leave free for the reply.
        model: The model's id. If None, it is learned from the first reply.
        tools: The request's tool definitions. If None, their size is learned from the replies' `usage`.
        platform: "direct", "bedrock", "vertex" or "foundry". The default follows from the model's id.
        strategy: Chooses what a cut keeps, in place of the default. See `strategies`.
        keep_tools: Names of tools whose results should outlast a cut, such as a to-do list.
        max_result_tokens: Shorten any tool result that is larger, even if the budget has room.
        cache: Whether to add `cache_control` markers for prompt caching. With "1h", they last an hour.
        max_cost: Raise `CostExceededError` once the replies have cost this many dollars.
        prices: Your own prices by model id, in dollars per million tokens.
        tokenizer: "exact", or a function from text to its token count. The default is a fast estimate.
        specs: The result of `load_specs`, to use specs of your own.
    """

    _converted: Mapping[str, Sequence[Any]] = {}  # by format, the messages that `fit` last converted

    def __init__(
        self,
        max_tokens: int | None = None,
        reserve: int = 0,
        *,
        model: str | None = None,
        tools: Any = None,
        platform: str | None = None,
        strategy: Strategy | None = None,
        keep_tools: Iterable[str] = (),
        max_result_tokens: int | None = None,
        cache: bool | Literal["1h"] = False,
        max_cost: float | None = None,
        prices: Json | None = None,
        tokenizer: Tokenizer = None,
        specs: Specs | None = None,
    ) -> None:
        settings = Settings(
            specs,
            max_tokens=max_tokens,
            reserve=reserve,
            model=model,
            tools=tools,
            platform=platform,
            tokenizer=tokenizer,
            keep_tools=keep_tools,
            max_result_tokens=max_result_tokens,
            cache=cache,
            max_cost=max_cost,
            prices=prices,
        )
        self._state = State(settings.checked(), strategy)

    @property
    def max_tokens(self) -> int:
        """The budget. This, `reserve`, `model` and `tools` can be set at any time."""
        return self._state.settings.max_tokens or self._state.settings.window

    @max_tokens.setter
    def max_tokens(self, value: int | None) -> None:
        self._configure(max_tokens=value)

    @property
    def reserve(self) -> int:
        """The tokens that are left free for the reply."""
        return self._state.settings.reserve

    @reserve.setter
    def reserve(self, value: int) -> None:
        self._configure(reserve=value)

    @property
    def model(self) -> str | None:
        """The model's id, or None until it is known."""
        return self._state.settings.model_id

    @model.setter
    def model(self, value: str | None) -> None:
        self._configure(model=value)

    @property
    def tools(self) -> Any:
        """A copy of the tool definitions, or None."""
        return plain(self._state.settings.tools)

    @tools.setter
    def tools(self, value: Any) -> None:
        self._configure(tools=value)

    def _configure(self, **changes: Any) -> None:
        """Change some settings, after checking them."""
        settings = self._state.settings.changed(**changes).checked()
        if settings.to_dict() != self._state.settings.to_dict():
            self._state.apply(settings)

    def add_message(
        self,
        role: str,
        content: Any,
        id: str | None = None,
        name: str | None = None,
        pinned: bool = False,
        priority: float = 0,
        tool_call_id: str | None = None,
        metadata: Json | None = None,
        *,
        inline: bool = False,
    ) -> MessageView:
        """Store a copy of a message, and return it.

        Args:
            role: "system", "user", "assistant" or "tool".
            content: A string or a list of blocks. A block may use the API's type names, such as
                `tool_use`, or a budget's, such as `tool_call`.
            id: Your id for the message. The default is a new one, such as "msg_7".
            name: A label of your own. It is not sent.
            pinned: Whether every cut must keep the message.
            priority: The `priority` strategy drops the lowest first.
            tool_call_id: For the role "tool", the id of the call that the message answers.
            metadata: JSON of your own. It is not sent.
            inline: Keep a system message in its place, and do not add it to the system prompt.
        """
        if inline:
            metadata = {**copied(metadata or {}, dict, "metadata"), HINTS: {"inline": True}}
        label = Label(id, role, name, pinned, priority, tool_call_id, metadata)  # type: ignore[arg-type]
        return self._view(editing.add(self._state, editing.read_next_message(self._state, label, content)))

    def estimate_before_add(self, role: Any, content: Any = None, **options: Any) -> int:
        """Return the tokens that a message would take. Give `add_message`'s arguments, or a dict of them."""
        arguments: Json = role if isinstance(role, dict) else {"role": role, "content": content, **options}
        label = Label(
            **{"id": "", "role": None, **{key: arguments[key] for key in Label._fields if key in arguments}}
        )
        return self._state.tokens(editing.read_next_message(self._state, label, arguments.get("content")))

    def edit_message(self, id: str, content: Any = ..., **changes: Any) -> MessageView:
        """Change a message's content, or any other argument of `add_message` except its id.

        Pinning an evicted message brings it back, together with its tool calls or results.
        """
        return self._view(
            editing.edit(self._state, id, changes if content is ... else {"content": content, **changes})
        )

    def remove_message(self, id: str) -> MessageView:
        """Delete one message, and return it."""
        message = self._state.history.find(id)
        self._state.apply(Removed(id))
        return self._view(message)

    def rewind(self, id: str) -> list[MessageView]:
        """Remove this message and all after it, and undo the cuts made since. Return what was removed."""
        return list(map(self._view, editing.rewind(self._state, id)))

    def clear(self) -> None:
        """Remove every message, pinned ones too. The settings and the listeners stay."""
        state = self._state
        self._converted = {}
        editing.remove(state, [*state.history.messages.values()])
        state.apply(Committed())
        lessons = state.lessons._replace(full=False, misses=0, last_prompt=0)
        state.apply(Learned(lessons, Calibration(), answered=state.sent))
        state.apply(Caching(state.caching.recent))

    def get_messages(self) -> list[MessageView]:
        """Return every stored message as it was added, evicted ones too."""
        return list(map(self._view, self._state.history.messages.values()))

    def get_context(self) -> Context:
        """Return the conversation to send next: repaired, and cut if it is over the budget.

        Raises:
            BudgetExceededError: The messages that must stay do not fit.
            RequestError: The conversation has a fault that cannot be repaired.
        """
        return run_without_waiting(next_context(self._state, can_wait=False))

    async def aget_context(self) -> Context:
        """Like `get_context`, for a strategy or a summariser that is async."""
        return await next_context(self._state, can_wait=True)

    def fit(self, request: Any, *, format: str = "anthropic") -> Json:
        """Return a copy of a request body that is valid and fits, for an app that keeps its own messages.

        Pass the whole history each time. The budget remembers its earlier cuts, so the start of the request
        stays the same and the prompt cache keeps working. `format` may also be "openai" or "converse".
        """
        return run_without_waiting(self._fit(request, format, can_wait=False))

    async def afit(self, request: Any, *, format: str = "anthropic") -> Json:
        """Like `fit`, for a strategy or a summariser that is async."""
        return await self._fit(request, format, can_wait=True)

    async def _fit(self, request: Any, format: str, can_wait: bool) -> Json:
        """Convert a request to Anthropic's format, fit it, and convert it back."""
        reader = find_format(format, self._state.settings.specs)
        converted = reader.read_request(request, lambda _: self._converted.get(format, ()))
        self._converted = {format: converted.known}
        with converted.locating_errors():
            fitted = await self._fit_body(converted.body, can_wait)
        return converted.write(fitted, copy=True)

    async def _fit_body(self, request: Any, can_wait: bool) -> Json:
        """Make the budget hold the request's messages, and return the request as it should be sent."""
        state = self._state
        if state.fitting:
            raise TokenBudgetError(
                "a budget follows one list at a time, and the last `afit` has not returned"
            )
        body = read_options(request, state.settings.specs)
        follow_request = partial(follow, state, {**body, "messages": [*body["messages"]]})
        follow_request()
        state.fitting = True
        try:
            with faults_by_position(state):
                context = await next_context(state, can_wait, follow_request)
                return write_request(body, repair_of(context), to_anthropic_messages(context))
        finally:
            state.fitting, state.ending = False, 0

    def commit(self) -> None:
        """Make the cuts so far permanent, and free the memory of the messages that they evicted.

        It does nothing if you use `fit`, since your own list holds every message anyway. Nor does it while
        a cut depends on a limit that was guessed from an error and has not been tested yet.
        """
        state, history = self._state, self._state.history
        if history.cuts and not state.settings.is_request:
            state.apply(Committed(history.newest_in_notes(), history.strategy_applied))
            state.spending.totals()  # prices the replies so far, which frees their `usage`

    @overload
    def recover(self) -> list[MessageView]: ...
    @overload
    def recover(self, id: str) -> MessageView: ...
    def recover(self, id: str | None = None) -> MessageView | list[MessageView]:
        """Return the original of one message by its id.

        With no id, return the originals of all that were evicted or shortened since the last `commit`.
        """
        history = self._state.history
        if id is not None:
            return self._view(history.find(id))
        return [self._view(message) for message, _ in history.changes()]

    def recall(self, id: str | None = None, query: str | None = None, offset: int = 0) -> str:
        """Return the result for the model's call to `RECALL_TOOL`. Pass the call's input as arguments."""
        state = self._state
        return answer([*state.history.messages.values()], id, query, offset, page_size(state.settings.limit))

    def stats(self) -> Stats:
        """Return the conversation's size and counts. This has no side effects."""
        state, history = self._state, self._state.history
        used = state.calibration.used(state.current_draft().count) if history.live or self.tools else 0
        return Stats(
            tokens_used=used,
            tokens_remaining=state.settings.limit - used,
            max_tokens=self.max_tokens,
            reserve=self.reserve,
            message_count=len(history.messages),
            pinned_count=sum(m.label.pinned for m in history.live),
            evicted_count=len(history.evicted),
        )

    def usage(self) -> Usage:
        """Return the tokens and the dollars of all replies so far, even of those that were removed."""
        return self._state.spending.totals()[0]

    def explain(self) -> list[Change]:
        """Say which messages are evicted, shortened or repaired on their way into the request, and why."""
        changes = [
            Change(message.id, "shortened" if cut.versions[message.id] else "evicted", cut.reason)
            for message, cut in self._state.history.changes()
        ]
        repair = self._state.current_draft().repair
        for violation in repair.violations:
            if isinstance(violation.where, Message) and violation.repaired:
                rule = violation.fault(repair.specs).rule
                changes.append(Change(violation.id, "mended", f"{violation.problem} [{rule}]"))
        return changes

    def on(self, event: Kind, listener: Callable[[Event], object]) -> Callable[[], object]:
        """Call `listener` on each event of this kind. Return a function that unsubscribes it."""
        if event not in get_args(Kind):
            raise InputError(f"must be one of {', '.join(get_args(Kind))}, not {event!r}", "event")
        if not callable(listener):
            raise InputError("must be a function that takes an event", "listener")
        self._state.listeners[key := object()] = event, listener
        return partial(self._state.listeners.pop, key, None)

    def serialize(self) -> Json:
        """Return the whole state as a JSON value. Callables and listeners are not part of it."""
        return save(self._state)

    @classmethod
    def deserialize(cls, state: Any, **options: Any) -> Self:
        """Load a budget from the result of `serialize`.

        A `strategy`, `tokenizer` or `specs` is not saved, so pass it again. Any other option replaces the
        saved one.
        """
        unsaved_options: Json = {
            name: options.pop(name) for name in ("strategy", "tokenizer", "specs") if name in options
        }
        budget = object.__new__(cls)
        budget._state = load(state, unsaved_options)
        if options:
            budget._configure(**options)
        return budget

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a saved budget with its strategy, tokenizer and specs, and no listeners."""
        state, saved = self._state, self.serialize()
        unsaved = {
            "strategy": state.strategy,
            "tokenizer": state.settings.tokenizer,
            "specs": state.settings.specs,
        }
        return partial(self.deserialize, saved, **{name: unsaved[name] for name in saved["needs"]}), ()

    def _view(self, message: Message) -> MessageView:
        return MessageView(message, self._state.tokens)


def budget_of(state: State) -> TokenBudget:
    """Return a budget around a state, for the library's own use."""
    budget = object.__new__(TokenBudget)
    budget._state = state
    return budget


def state_of(budget: TokenBudget) -> State:
    """Return a budget's state, for the library's own use."""
    if not isinstance(budget, TokenBudget):
        raise InputError(f"must be a TokenBudget, not {describe(budget)}", "budget")
    return budget._state
