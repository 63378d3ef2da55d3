"""What to bill for a reply: the server's own figures, and an estimate where it gave none."""

from collections.abc import Iterator
from typing import Any

from ..budget.spending import Bill, bill_for
from ..core.values import as_text, dig
from ..counting.settings import Settings
from ..counting.usage import read_tokens

_NOT_OUTPUT = ("type", "signature", "role", "id")  # keys of a delta that the model did not write


def bill_for_reply(
    reply: Any, model: str | None, input_tokens: int, events: Any, settings: Settings
) -> Bill | None:
    """Return a reply's bill, or None if only an error came.

    `input_tokens` is our own count of the request. `events` are those of its stream, if it was streamed.
    """
    reply = reply if type(reply) is dict else {}
    if "error" in reply and "content" not in reply:
        return None
    usage = dict(reply["usage"]) if type(reply.get("usage")) is dict else {}
    reported = read_tokens(usage)
    if not reported.total_input_tokens:
        usage["input_tokens"] = input_tokens
    if events is not None and not reply.get("stop_reason"):  # only a stream's end tells its output
        arrived = "".join(_delta_texts(events, is_delta=False))
        usage["output_tokens"] = max(reported.output_tokens, settings.estimator.text(arrived))
    elif "output_tokens" not in usage and reply.get("content"):
        usage["output_tokens"] = settings.estimator.text(as_text(reply["content"]))
    return bill_for(usage, model, dig(reply, ("model",)), settings)


def _delta_texts(value: Any, is_delta: bool) -> Iterator[str]:
    """Yield the text in a stream's events. Every format puts it under a key called `delta`."""
    if type(value) is dict:
        for key, item in value.items():
            if key not in _NOT_OUTPUT:
                yield from _delta_texts(item, is_delta or key == "delta")
    elif type(value) is list:
        for item in value:
            yield from _delta_texts(item, is_delta)
    elif is_delta and type(value) is str:
        yield value
