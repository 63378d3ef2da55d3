"""A log as the requests that its app would make of a manager, held so that they can be replayed often."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from ..core.errors import TokenBudgetError
from ..core.values import Json, dig, omit
from ..counting.usage import read_tokens
from .calls import Call
from .conversations import Conversation, Conversations
from .prompts import Prompt, Prompts
from .sizes import Sizes

_FILLER = "This stands for the system prompt and tools. "
_MAX_FILLER_TOKENS = 2_000_000  # so that an absurd `usage` cannot exhaust memory


class Turn(NamedTuple):
    number: int
    call: Call  # its request is the app's own
    conversation: Conversation
    prompt: Prompt
    grew: bool  # whether it only adds to its conversation's last request
    repeated: int  # how many of its messages' blocks that request had too
    unlogged: int  # tokens of the system prompt and tools, where a block of filler stands for them

    def without_filler(self, sent: Json) -> Json:
        """Return the request without the system block that stands for what the log lacks."""
        if not self.unlogged:
            return sent
        return {**sent, "system": sent["system"][:-1]} if sent["system"][:-1] else omit(sent, "system")


def read_turns(
    calls: Iterable[Call], prompts: Prompts, sizes: Sizes, left_out: dict[int, str]
) -> Iterator[Turn]:
    """Yield the calls that can be replayed. Put the others' numbers in `left_out`, each with the reason."""
    conversations = Conversations(prompts)
    found = False
    fillers: dict[str, tuple[Json, int]] = {}  # by transcript, with their tokens
    known: dict[int, Any] = {}  # one copy of each message, by the identity of its item
    for number, (call, following) in enumerate(pairwise(chain(_with_earlier_calls(iter(calls)), [None])), 1):
        assert call
        if reason := _reason_to_leave_out(call, is_last=not following):
            left_out[number] = reason
            continue
        assert call.request
        found = True
        logged = prompts.read(call.request, call.transcript)
        request = call.original or call.request
        if first_pass := call.first_pass:
            measured = sizes.measure(logged, read_tokens(first_pass).total_input_tokens)
            if call.transcript and call.transcript not in fillers:
                tokens = measured[logged.messages_start - 1]
                fillers[call.transcript] = _filler(tokens, call.model, sizes), tokens
        filler, unlogged = fillers.get(call.transcript, ({}, 0))
        if unlogged:
            request = {**request, "system": [*_blocks(request.get("system")), filler]}
        prompt = prompts.read(request) if call.original or call.transcript else logged
        if unlogged:
            sizes.set(prompt.keys[prompt.messages_start - 1], prompt.model, unlogged)
        if type(messages := request.get("messages")) is list:
            request = {**request, "messages": list(map(known.setdefault, map(id, prompt.messages), messages))}
        conversation = conversations.assign(call, prompt)
        call = call._replace(request=request, original=None, native=None)
        yield Turn(
            number,
            call,
            conversation,
            prompt,
            grew=conversation.grew,
            repeated=conversation.repeated,
            unlogged=unlogged,
        )
    if not found:
        raise TokenBudgetError("the log holds no request's body, so there is nothing to replay")


def _reason_to_leave_out(call: Call, is_last: bool) -> str | None:
    """Return why a call is not replayed, or None if it is.

    One that failed is left to its retry, unless the log ends with it.
    """
    if call.is_summary:
        return "asked for a summary"
    if call.failed and not (is_last and call.request):
        return "failed"
    return None if call.request else "only the reply is in the log"


def _filler(tokens: int, model: str, sizes: Sizes) -> Json:
    """Return a system block that the manager counts as about so many tokens."""
    (sample,) = sizes.estimate_contents([({"type": "text", "text": _FILLER * 100}, "system")], model)
    return {"type": "text", "text": _FILLER * max(round(100 * min(tokens, _MAX_FILLER_TOKENS) / sample), 1)}


def _blocks(system: Any) -> list[Any]:
    return system if type(system) is list else [{"type": "text", "text": system}] if system else []


def _with_earlier_calls(calls: Iterator[Call]) -> Iterator[Call]:
    """Yield the calls. If there is only one, first yield a call for each reply in its history.

    A log of one request stands for the calls that built its history.
    """
    start = list(islice(calls, 2))
    request = (start[0].original or start[0].request or {}) if len(start) == 1 else {}
    messages = request["messages"] if type(request.get("messages")) is list else []
    is_reply = [dig(message, ("role",)) == "assistant" for message in messages]
    for at in range(1, len(messages)):
        if is_reply[at] and not is_reply[at - 1]:
            only, earlier = start[0], {**request, "messages": messages[:at]}
            yield Call(
                only.name,
                earlier,
                messages[at],
                time=only.time,
                file=only.file,
                conversation=only.conversation,
            )
    ends_with_reply = len(is_reply) > 1 and is_reply[-1]  # then the calls above cover all of it
    if not ends_with_reply:
        yield from chain(start, calls)
