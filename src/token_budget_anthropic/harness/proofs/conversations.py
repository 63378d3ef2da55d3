"""Putting a fixture into a long conversation and cutting it, to check what must hold after any cut."""

from collections.abc import Iterator
from itertools import product

from ... import BudgetExceededError, TokenBudget, from_anthropic_context, to_anthropic_messages
from ...core.values import Json, omit
from ...model.block import Block
from ...specs import Specs
from ..fixtures import Fixture
from ..invariants import blocks_in
from .outcomes import faults, tokens

_QUESTION = {"role": "user", "content": "Go on."}
_FILLER = "The tide came in, and the tide went out again. "
_EXCHANGES = 6
_HEADROOM = 1.1  # a budget has room for the fixture itself and a tenth more
_SHARES = (0.7, 0.3)  # how much of the filler each budget has room for


def conversation_of(fixture: Fixture, sent: list[Json], specs: Specs) -> Json:
    """Return a fixture as a whole request. A reply gets a question before it and a user message after."""
    if fixture.part == "request":
        return dict(fixture.body)
    return {"messages": _ending_with_user([_QUESTION, *sent], specs)}


def _ending_with_user(messages: list[Json], specs: Specs) -> list[Json]:
    """If the messages end with a reply, add a user message: results for its calls, or else a question."""
    if messages[-1]["role"] != "assistant":
        return messages
    blocks = (Block(data, specs) for data in blocks_in(messages[-1:], specs))
    results = [specs.answer(block.call, "Done.") for block in blocks if block.call and block.spec.client]
    return [*messages, {"role": "user", "content": results} if results else _QUESTION]


def cut_problems(conversation: Json, block: Json, specs: Specs) -> Iterator[str]:
    """Add filler turns, cut the conversation with and without the block pinned, and yield what is wrong."""
    size = tokens(conversation, specs)
    # Each filler reply is about a quarter of the fixture's size, within limits, so that a cut is needed.
    repeats = max(20, min(size, 100_000) // 200)
    filler = {"role": "assistant", "content": _FILLER * repeats}
    longer = _ending_with_user(conversation["messages"], specs) + [filler, _QUESTION] * _EXCHANGES
    request = {**conversation, "messages": longer}
    if faults(request, specs):  # such as a server call that waits: nothing but its result may follow
        return
    added = tokens(request, specs) - size
    if size * _HEADROOM + added > TokenBudget(model=request.get("model"), specs=specs).max_tokens:
        return  # at one token a character, a long capture is over its model's window
    must_stay_if_pinned = not Block(block, specs).spec.bound  # a cut can make thinking stale
    for share, pin in product(_SHARES, (False, True)):
        limit = int(size * _HEADROOM + added * share)
        cut = f"cut to {limit} tokens{' with its message pinned' if pin else ''}"
        try:
            sent = {**omit(request, "system"), **_cut(request, limit, block if pin else None, specs)}
        except BudgetExceededError as error:
            yield f"{cut}, it is rejected: {error}"
            continue
        if broken := faults(sent, specs):
            yield f"{cut}, it breaks rule {', '.join(broken)}"
        if tokens(_without_options(sent), specs) > limit:
            yield f"{cut}, it is over the budget"
        if not _tool_results(sent, specs) <= _tool_results(request, specs):
            yield f"{cut}, a call is parted from its result"
        kept = {each["type"] for each in blocks_in(sent["messages"], specs)}
        if pin and must_stay_if_pinned and block["type"] not in kept:
            yield f"{cut}, the block is lost"


def _without_options(request: Json) -> Json:
    """Return a request without options such as `tool_choice`, which a budget never sees or counts."""
    return {key: request[key] for key in ("model", "tools", "system", "messages") if key in request}


def _cut(request: Json, limit: int, pinned: Json | None, specs: Specs) -> Json:
    """Return the conversation as a budget of `limit` tokens sends it, pinning the message with this block."""
    budget = TokenBudget(
        limit, model=request.get("model"), tools=request.get("tools"), tokenizer=len, specs=specs
    )
    for message in from_anthropic_context(request, specs=specs):
        has_pinned_block = pinned in [
            *blocks_in(to_anthropic_messages([message], specs=specs)["messages"], specs)
        ]
        budget.add_message(**(message | {"pinned": True} if has_pinned_block else message))
    return dict(to_anthropic_messages(budget.get_context()))


def _tool_results(request: Json, specs: Specs) -> set[tuple[str | None, bool]]:
    """Return each result's id and whether it is an error. That exposes a placeholder added by repair."""
    blocks = (Block(data, specs) for data in blocks_in(request["messages"], specs))
    return {(block.answer, bool(block.data.get(block.spec.error))) for block in blocks if block.answer}
