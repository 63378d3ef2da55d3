"""Finding what the API would reject in a whole request."""

from typing import Any

from ..core.errors import Fault, InputError
from ..core.values import as_text
from ..counting.media import skip_page_texts
from ..formats.protocol import find_format
from ..model.block import walk
from ..rules.blocks import repair_surrogates
from ..rules.order import prefill
from ..rules.repair import Violation
from ..specs import Specs, specs_or_default
from .body import read_request
from .draft import Draft

_LEAST_SHARE_OF_ESTIMATE = 0.85  # the API's count is never below this share of our estimate


def lint_request(request: Any, *, format: str = "anthropic", specs: Specs | None = None) -> list[Fault]:
    """Return a `Fault` for each reason that the API would have to reject a request's messages."""
    specs, reader = specs_or_default(specs), find_format(format, specs)
    try:
        converted = reader.read_request(request)
        with converted.locating_errors():
            body, settings, messages = read_request(converted.body, specs)
    except InputError as error:
        return [Violation("shape", error.problem, error.path).fault(specs)]
    draft = Draft(messages, settings, {})
    repair = draft.repair
    check_request_limits(draft)
    over_a_limit = any(violation.rule == "limit" for violation in repair.violations)
    if not (over_a_limit or any(map(body.get, specs.api["trimming"]))):
        _check_context_window(draft)
    for key, value in {**body, "tools": settings.tools}.items():
        if key not in ("system", "messages") and repair_surrogates(value) is not value:
            repair.report("surrogate", "holds a lone surrogate", key)
    faults = [violation.fault(specs) for violation in repair.violations]
    located = [fault._replace(path=converted.locate(fault.path)) for fault in faults]
    return list(dict.fromkeys(located + converted.faults()))


def check_request_limits(draft: Draft) -> None:
    """Report a prefill that the model rejects, and each limit on bytes, media or messages that is passed."""
    repair, messages = draft.repair, draft.system + draft.messages
    repair.violations += prefill(repair)
    for limit in draft.totals.limits(draft.settings, len(draft.messages)):
        used = limit.of_all(messages)
        if limit.unit == "bytes" and used > limit.most:  # that measure allows for the most wasteful client
            used = limit.fixed + len(as_text([message.wire for message in messages]).encode())
        if used > limit.most:
            problem = f"come to {used:,} {limit.unit}; the limit is {limit.most:,}"
            repair.report("limit", problem, "messages", repaired=False)


def _check_context_window(draft: Draft) -> None:
    """Report a request that is sure to exceed the model's context window.

    Only what is sure to count is counted: no thinking, no PDF's text, no media of unknown size.
    """
    settings, totals, window = draft.settings, draft.totals, draft.settings.model.window
    if not settings.model.name or not (totals.media or totals.weight + settings.bytes > window):
        return
    for block in walk(
        block for message in draft.messages if "media" in message.traits for block in message.blocks
    ):
        skip_page_texts(block)
    least = draft.count.least() + settings.overhead
    if least * _LEAST_SHARE_OF_ESTIMATE > window:
        problem = f"come to about {least:,} tokens or more; the window of {settings.model_id} is {window:,}"
        draft.repair.report("too-long", problem, "messages", repaired=False)
