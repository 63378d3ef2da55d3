"""The public class."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, overload

from ..convert.turn import Turn
from ..core.buffer import Change
from ..core.errors import InputError
from ..core.events import Event, Kind
from ..core.messages import Label, Message
from ..core.units import order_of
from ..core.values import Json, describe, plain
from ..core.window import Strategy, finish
from ..counting.counter import Tokenizer, check_tokenizer
from ..counting.setup import Setup
from ..specs import Specs, chosen
from .context import Context
from .conversation import Conversation
from .editing import edit, new_turn
from .state import check_state, load, save


class Stats(NamedTuple):
    """`tokens_used` is the next request's size if nothing more is cut, so it can be over the budget."""

    tokens_used: int
    tokens_remaining: int
    max_tokens: int
    reserve: int
    message_count: int
    pinned_count: int
    evicted_count: int


class TokenBudget:
    """A conversation that is kept valid and within `max_tokens`, less `reserve` for the reply.

    `max_tokens` defaults to the model's window. `model` and `tools` left as None mean unknown, not
    absent. All four can be set later. Use a budget from one thread at a time.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        reserve: int = 0,
        *,
        model: str | None = None,
        tools: Any = None,
        strategy: Strategy | None = None,
        tokenizer: Tokenizer = None,
        specs: Specs | None = None,
    ) -> None:
        if strategy is not None and not callable(strategy):
            raise InputError("must be a strategy, such as strategies.drop_oldest()", "strategy")
        setup = Setup(chosen(specs), model, tools, None, check_tokenizer(tokenizer))
        setup.room(max_tokens, reserve)
        self._conversation = Conversation(setup, max_tokens, reserve, strategy)

    @property
    def max_tokens(self) -> int:
        return self._conversation.max_tokens or self._conversation.setup.window(None)

    @max_tokens.setter
    def max_tokens(self, value: int | None) -> None:
        self._configure(max_tokens=value)

    @property
    def reserve(self) -> int:
        return self._conversation.reserve

    @reserve.setter
    def reserve(self, value: int) -> None:
        self._configure(reserve=value)

    @property
    def model(self) -> str | None:
        return self._conversation.setup.model_id

    @model.setter
    def model(self, value: str | None) -> None:
        self._configure(model=value)

    @property
    def tools(self) -> Any:
        """A copy of the tool definitions, or None."""
        return plain(self._conversation.setup.tools)

    @tools.setter
    def tools(self, value: Any) -> None:
        self._configure(tools=value)

    def _configure(self, **new: Any) -> None:
        conversation, old = self._conversation, self._conversation.setup
        setup = Setup(
            old.specs, new.get("model", old.model_id), new.get("tools", old.tools), None, old.tokenizer
        )
        room = new.get("max_tokens", conversation.max_tokens), new.get("reserve", conversation.reserve)
        setup.room(*room)
        if (setup.model_id, setup.tools) != (old.model_id, old.tools):
            conversation.use(setup)
        if room != (conversation.max_tokens, conversation.reserve):
            conversation.changing()
            conversation.max_tokens, conversation.reserve = room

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
    ) -> Message:
        """Store a copy of a message. `content` is a string or a list of blocks, in either spelling."""
        label = Label(id, role, name, pinned, priority, tool_call_id, metadata)  # type: ignore[arg-type]
        turn = new_turn(self._conversation, content, label)
        self._conversation.buffer.check_free(turn.label.id)
        self._conversation.add(turn)
        return self._view(turn)

    def estimate_before_add(self, role: Any, content: Any = None, **options: Any) -> int:
        """Return the tokens that a message would take. Give `add_message`'s arguments, or a dict of them."""
        given: Json = role if isinstance(role, dict) else {"role": role, "content": content, **options}
        label = Label(
            **{"id": "", "role": None, **{key: given[key] for key in Label._fields if key in given}}
        )
        return self._conversation.count(new_turn(self._conversation, given.get("content"), label))

    def edit_message(self, id: str, content: Any = ..., **changes: Any) -> Message:
        """Change a message's content, or any other argument of `add_message` but its id.

        Pinning a message that was evicted brings it back, with those that are linked to it.
        """
        return self._view(
            edit(self._conversation, id, changes if content is ... else {"content": content, **changes})
        )

    def remove_message(self, id: str) -> Message:
        """Remove one message for good, and return it."""
        turn = self._conversation.buffer.find(id)
        self._conversation.changing()
        self._conversation.buffer.remove(id)
        return self._view(turn)

    def clear(self) -> None:
        """Remove every message, pinned ones too. The settings and the listeners stay."""
        self._conversation.clear()

    def get_messages(self) -> list[Message]:
        """Return every stored message as it was added, evicted ones too."""
        return list(map(self._view, self._conversation.buffer.stored.values()))

    def get_context(self) -> Context:
        """Return the conversation to send now: valid and within the budget. Raise if there is none."""
        return finish(self._conversation.context(can_wait=False))

    async def aget_context(self) -> Context:
        """Like `get_context`, for a strategy or a summariser that is async."""
        return await self._conversation.context(can_wait=True)

    def commit(self) -> None:
        """Make the cuts so far final, and free what they left out."""
        self._conversation.changing()
        self._conversation.buffer.commit()

    @overload
    def recover(self) -> list[Message]: ...
    @overload
    def recover(self, id: str) -> Message: ...
    def recover(self, id: str | None = None) -> Message | list[Message]:
        """Return all that was evicted or shortened since the last commit, whole; or one message by its id."""
        buffer = self._conversation.buffer
        if id is not None:
            return self._view(buffer.find(id))
        return list(map(self._view, sorted(map(buffer.find, buffer.changes), key=order_of)))

    def stats(self) -> Stats:
        """Read the meter. This has no side effects."""
        conversation, buffer = self._conversation, self._conversation.buffer
        used = conversation.meter.used(conversation.rendered().tally) if buffer.live or self.tools else 0
        pinned = sum(turn.label.pinned for turn in buffer.live)
        counts = len(buffer.stored), pinned, len(buffer.evicted)
        return Stats(used, conversation.limit - used, self.max_tokens, self.reserve, *counts)

    def explain(self) -> list[Change]:
        """Say which messages are evicted, shortened or mended on their way into the request, and why."""
        buffer = self._conversation.buffer
        changes = sorted(buffer.changes.values(), key=lambda change: order_of(buffer.find(change.id)))
        for finding in self._conversation.rendered().mending.findings:
            if isinstance(finding.where, Turn) and finding.mended:
                changes.append(
                    Change(finding.where.label.id, "mended", f"{finding.problem} [{finding.rule}]")
                )
        return changes

    def on(self, event: Kind, listener: Callable[[Event], object]) -> Callable[[], object]:
        """Call the listener on each "warning", "eviction" or "overflow". Return a function that stops it."""
        return self._conversation.listeners.add(event, listener)

    def serialize(self) -> Json:
        """Return the whole state as a JSON value. Callables and listeners are not part of it."""
        return save(self._conversation)

    @classmethod
    def deserialize(cls, state: Any, **options: Any) -> Self:
        """Load a saved budget. Give again any `strategy`, `tokenizer` or `specs`; other options override."""
        state = check_state(state)
        if missing := [name for name in state["needs"] if name not in options]:
            raise InputError(f"was not saved, but the budget had one; pass {missing[0]}= again", missing[0])
        given = {name: options.pop(name) for name in ("strategy", "tokenizer", "specs") if name in options}
        if unknown := options.keys() - state["settings"].keys():
            raise InputError("is not an option of a budget", min(unknown))
        budget = cls(**{**state["settings"], **given, "reserve": 0})
        budget._conversation.reserve = state["settings"]["reserve"]
        load(state, budget._conversation)
        if options:
            budget._configure(**options)
        return budget

    def __deepcopy__(self, _: object) -> Self:
        """Return a budget that goes its own way from here, with no listeners."""
        strategy, setup = self._conversation.strategy, self._conversation.setup
        return self.deserialize(
            self.serialize(), strategy=strategy, tokenizer=setup.tokenizer, specs=setup.specs
        )

    def _view(self, turn: Turn) -> Message:
        return Message(turn, self._conversation.count)


def conversation_of(budget: TokenBudget) -> Conversation:
    """Return a budget's state, for the library's own use."""
    if not isinstance(budget, TokenBudget):
        raise InputError(f"must be a TokenBudget, not {describe(budget)}", "budget")
    return budget._conversation
