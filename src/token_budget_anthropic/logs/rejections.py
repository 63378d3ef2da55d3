"""Why the API rejected a request, or would."""

from functools import partial
from typing import Any

from ..core.errors import Fault, format_path
from ..engine.lint import lint_request
from ..formats.anthropic.errors import read_rejection
from ..formats.protocol import find_format
from ..specs import Specs
from .calls import Call, native_request
from .findings import REMEDIES, Finding
from .readers import Sample
from .readers.shapes import reply_format
from .repeats import Linter

_NEED_TOOLS = ("async", "code", "ref", "server")  # rules that cannot be judged without a request's tools
_UNKNOWN = "Repair what the API names; lint finds no fault in the conversation."
_LONGEST = 300  # characters of the API's message that are shown


def faults_of(call: Call, specs: Specs) -> list[Fault]:
    """Return what lint finds in the request, as far as the log holds it."""
    faults = lint_request(call.request, specs=specs) if call.request is not None else []
    return [fault for fault in faults if not (call.transcript and fault.rule in _NEED_TOOLS)]


def lint_sample(sample: Sample, request: Any, linter: Linter) -> list[Fault]:
    """Return what lint finds in a request, or else the error with which the API rejected it."""
    specs = linter.specs
    format = find_format(sample.format or "anthropic", specs)
    if sample.answers:
        if sample.answers[-1].length == len(request["messages"]) - 1:
            request = {**request, "messages": request["messages"][:-1]}  # a last reply is no prefill
        return faults_of(Call(sample.name, request, transcript=sample.name), specs)
    was_accepted = bool(reply_format(sample.parts.get("stream") or sample.parts.get("response")))
    lint = partial(lint_request, format=format.name, specs=specs)
    is_as_logged = type(request) is not dict or request == native_request(
        sample.parts["request"], format.name
    )
    faults = linter.faults(request, lint, fits=was_accepted and is_as_logged)
    if faults or not sample.rejected or not is_as_logged:
        return faults
    error = format.read_error(sample.status, sample.parts.get("response"))
    told = rejection(
        Call(sample.name, format.read_request(request).body, error=error, status=sample.status), specs
    )
    return [Fault(told.cause or "refused", told.path or "request", told.summary, told.remedy)]


def predict_rejection(call: Call, linter: Linter, fits: bool) -> Finding | None:
    """Return why the API would reject a request, if it would. `fits` says that it is not too long."""
    faults = linter.faults(
        call.request, lambda body: faults_of(call._replace(request=body), linter.specs), fits
    )
    return _from_fault(faults[0], "the API would reject it") if faults else None


def rejection(call: Call, specs: Specs) -> Finding:
    """Return why the API rejected a call.

    The API's words give the cause. Lint gives the path, and the cause where the words are new to us.
    """
    told = read_rejection(specs, call.error or "", call.status)
    words = shown_words(told.message) or f"status {call.status}"
    said = f'the API answered "{words}"'
    faults = [] if told.cause in ("too-long", "stale-thinking") else faults_of(call, specs)
    if fault := next((fault for fault in faults if told.cause in ("", fault.rule)), None):
        return _from_fault(fault, said)
    steps = [int(step) if step.isdecimal() else step for path in told.paths[:1] for step in path.split(".")]
    remedy = REMEDIES.get(told.cause) or specs.rules.get(told.cause, {}).get("remedy", _UNKNOWN)
    return Finding("refusal", told.cause, said, remedy, format_path(steps))


def shown_words(message: str) -> str:
    """Return the start of the API's message, on one line."""
    return " ".join(message.split())[:_LONGEST]


def _from_fault(fault: Fault, outcome: str) -> Finding:
    return Finding(
        "refusal", fault.rule, f"`{fault.path}` {fault.problem}; {outcome}", fault.remedy, fault.path
    )
