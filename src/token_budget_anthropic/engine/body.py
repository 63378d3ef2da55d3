"""Reading a whole request body, and writing one."""

from collections.abc import Callable
from typing import Any

from ..core.errors import RequestError
from ..core.values import Json, copied, omit, plain
from ..counting.estimator import Tokenizer
from ..counting.settings import Settings, settings_in
from ..formats.anthropic.assemble import assemble_messages
from ..formats.anthropic.loading import load_messages, load_system
from ..formats.anthropic.messages import read_body
from ..formats.protocol import find_format
from ..model.message import Message
from ..rules.blocks import repair_surrogates
from ..rules.order import prefill
from ..rules.repair import Repair, Violation
from ..specs import Specs, specs_or_default


def in_format(request: Any, format: str, specs: Specs | None, change: Callable[[Json], Json]) -> Json:
    """Change a request of any format, by a function that takes and returns Anthropic's shape."""
    converted = find_format(format, specs).read_request(request)
    with converted.locating_errors():
        changed = change(converted.body)
    return converted.write(changed, copy=True)


def read_request(
    request: Any, specs: Specs | None, tokenizer: Tokenizer = None
) -> tuple[Json, Settings, list[Message]]:
    """Return a request's body, its settings, and its system prompt and messages."""
    specs = specs_or_default(specs)
    body = read_options(request, specs)
    settings = Settings(specs, tokenizer=tokenizer, **settings_in(body, specs))
    return body, settings, load_system(body.get("system"), specs) + load_messages(body["messages"], specs)


def read_options(request: Any, specs: Specs) -> Json:
    """Return a request's body, with its own copy of all but the system prompt, the messages and the tools."""
    body, _, _ = read_body(request)
    body |= copied(omit(body, "system", "messages", "tools"), dict)
    if specs.asks_for("continues_thread", body):
        problem = "continues a thread whose history is on the server, where it cannot be checked or cut"
        raise RequestError([Violation("thread", problem, "thread").fault(specs)])
    return body


def write_request(body: Json, repair: Repair, conversation: Any = None) -> Json:
    """Return a copy of the body with the repaired tools, options, system prompt and messages.

    `conversation` holds the last two, if the caller has assembled them already.
    """
    if found := prefill(repair):
        raise RequestError([found[0].fault(repair.specs)])
    written = omit(body, "system", "messages", "tools")
    if body.get("tools") is not None:
        written["tools"] = copied(repair.tools, list)
    if (options := repair.options) is not repair.settings.options:
        written |= plain(
            {key: value for key, value in options.items() if value != repair.settings.options[key]}
        )
    written = {
        **repair_surrogates(written),
        **(conversation or assemble_messages(repair.system + repair.messages, repair.specs)),
    }
    # The keys keep their order, and those that were None stay.
    return {key: written.get(key) for key in body if key in written or body[key] is None}
