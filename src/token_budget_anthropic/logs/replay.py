"""Running a log's conversations through budgets, to see what each window would cost and keep."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from tempfile import SpooledTemporaryFile

from ..core.errors import TokenBudgetError
from ..core.values import Json, dig
from ..counting.prices import Prices
from ..counting.usage import Usage
from ..specs import Specs
from .calls import Call
from .conversations import Conversation, Conversations
from .prompts import IN_MEMORY, Prompt, Prompts
from .report import Notes
from .rows import bill, total, usage_json
from .simulation import Simulation
from .window import Window
from .wording import counted


def replay(
    calls: Iterable[Call], sizes: Iterable[int], specs: Specs, prices: Prices | None, notes: Notes
) -> Json:
    billed, last = Usage(), 0
    with SpooledTemporaryFile(IN_MEMORY) as store:
        simulation = Simulation(Prompts(specs, store))
        untrimmed, *windows = (Window(size, simulation, prices) for size in (None, *sorted(set(sizes))))
        for last, call, conversation, own in _turns(calls, simulation):
            billed += bill(call.usage, call, prices) if call.usage else Usage()
            for window in (untrimmed, *windows):
                with suppress(TokenBudgetError):  # it is in the window's rows
                    window.send(last, call, conversation, own)
    rows = [row for rows in untrimmed.rows.values() for row in rows]
    whole = total(rows).cost
    results = [window.to_json(whole) for window in windows]
    texts = notes.on_reading(rows)
    if passed := last - len(rows):
        texts.append(f"{counted(passed, 'request')} that failed, or that the log lacks, cannot be replayed.")
    if simulation.unseen:
        texts.append(
            f"The log lacks the system prompt and tools, of about {round(simulation.unseen, -2):,} tokens. "
            "They are in none of these bills. Add them to the window that you choose."
        )
    return {
        "ok": not any(result["not_sent"] for result in results),
        "billed": usage_json(billed) if billed.requests else None,
        "untrimmed": untrimmed.to_json(whole),
        "windows": results,
        "notes": texts,
    }


def request_at(calls: Iterable[Call], size: int, turn: int, specs: Specs) -> Json:
    """Return the request that a budget would send in place of the log's request of that number."""
    with SpooledTemporaryFile(IN_MEMORY) as store:
        simulation = Simulation(Prompts(specs, store))
        window, last = Window(size, simulation, None), 0
        for last, call, conversation, own in _turns(calls, simulation):
            if last == turn:
                return window.send(turn, call, conversation, own)
            with suppress(TokenBudgetError):
                window.send(last, call, conversation, own)
    reason = f"the last is request {last}" if turn > last else "it failed, or the log lacks its body"
    raise TokenBudgetError(f"request {turn} cannot be replayed: {reason}")


def _turns(calls: Iterable[Call], simulation: Simulation) -> Iterator[tuple[int, Call, Conversation, Prompt]]:
    """Yield the calls that can be replayed. A failed one is left to its retry, if more follows."""
    conversations, found = Conversations(simulation.prompts), False
    for number, (call, following) in enumerate(pairwise(chain(_unrolled(iter(calls)), [None])), 1):
        if call and call.request and not (call.failed and following):
            own, found = simulation.prompts.read(call.original or call.request), True
            simulation.measure(call, own)
            yield number, call, conversations.place(call, own), own
    if not found:
        raise TokenBudgetError("the log holds no request's body, so there is nothing to replay")


def _unrolled(calls: Iterator[Call]) -> Iterator[Call]:
    """A log of one request stands for the calls that built its history."""
    start = list(islice(calls, 2))
    request = (start[0].original or start[0].request or {}) if len(start) == 1 else {}
    messages = request["messages"] if type(request.get("messages")) is list else []
    replies = [dig(message, ("role",)) == "assistant" for message in messages]
    for at in range(1, len(messages)):
        if replies[at] and not replies[at - 1]:
            yield Call(
                start[0].name, {**request, "messages": messages[:at]}, messages[at], time=start[0].time
            )
    if not (replies[1:] and replies[-1]):
        yield from chain(start, calls)
