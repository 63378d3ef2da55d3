"""The last request as it was sent, which the prompt cache still holds."""

from ...core.values import Json, dig, omit, plain
from ...counting.settings import Settings
from ...formats.anthropic.assemble import assemble_messages
from ..draft import Draft
from ..limits import Limit

_SLACK = 0.02  # of the window: counted message by message, a request comes to a little more than as a whole


def last_request(draft: Draft, limit: Limit) -> tuple[Json, float]:
    """Return the request that the last reply answered, and the order of its last message.

    Between cuts a request only grows, so that is the start of this draft. Of a history that was never sent,
    it is the longest start that fits and that a reply follows.
    """
    settings, messages = draft.settings, draft.messages
    room, end = limit.room - sum(map(limit.of_message, draft.system)), 0
    for at, message in enumerate(messages):
        if at and message.side == "assistant" and messages[at - 1].side == "user":
            end = at
        if (room := room - limit.of_message(message)) < -_SLACK * limit.most:
            break
    known = {"model": settings.model_id, "tools": draft.mending.tools}
    request = {
        **_asking_for_prose(settings),
        **{key: value for key, value in known.items() if value},
        **assemble_messages(draft.system + messages[:end], settings.specs),
    }
    return plain(request), messages[end - 1].order if end else -1


def _asking_for_prose(settings: Settings) -> Json:
    """Return the request's options, less any that force a tool call or JSON."""
    kept = settings.specs.api["options"]["kept"]
    options = {key: value for key, value in settings.options.items() if key in kept}
    if dig(options, ("tool_choice", "type")) in ("any", "tool"):
        del options["tool_choice"]
    if dig(options, ("output_config", "format")):
        options["output_config"] = omit(options["output_config"], "format")
    return omit(options, "output_format")
