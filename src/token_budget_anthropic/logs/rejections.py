"""Why the API rejected a request, or would, and why a stream broke."""

from functools import partial
from typing import Any

from ..core.errors import Fault, format_path
from ..core.values import dig
from ..engine.lint import lint_request
from ..formats.anthropic.errors import read_rejection
from ..formats.protocol import find_format
from ..specs import Specs
from .calls import Call, native_request
from .differences import part_difference
from .findings import REMEDIES, Finding
from .prompts import Prompt, Prompts
from .readers import Sample
from .readers.shapes import reply_format
from .repeats import Linter, common_prefix_length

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
    words = " ".join(told.message.split())[:_LONGEST] or f"status {call.status}"
    said = f'the API answered "{words}"'
    faults = [] if told.cause in ("too-long", "stale-thinking") else faults_of(call, specs)
    if fault := next((fault for fault in faults if told.cause in ("", fault.rule)), None):
        return _from_fault(fault, said)
    steps = [int(step) if step.isdecimal() else step for path in told.paths[:1] for step in path.split(".")]
    remedy = REMEDIES.get(told.cause) or specs.rules.get(told.cause, {}).get("remedy", _UNKNOWN)
    return Finding("refusal", told.cause, said, remedy, format_path(steps))


class Failures:
    """Explains a log's calls that failed, or would have, in the order of the log."""

    def __init__(self, prompts: Prompts) -> None:
        self._prompts, self._specs = prompts, prompts.specs
        self._linter = Linter(prompts.specs)
        # By conversation: the API's words, the last request accepted before them, and what was found.
        self._last: dict[int, tuple[str, Prompt | None, Finding]] = {}

    def predict(self, call: Call, fits: bool) -> Finding | None:
        return predict_rejection(call, self._linter, fits)

    def explain(
        self, call: Call, conversation: int, prompt: Prompt | None, accepted: Prompt | None
    ) -> Finding:
        """Return why the API rejected the call. `accepted` is the conversation's last accepted request.

        A bad block, once saved, fails every later request in the same words. It is looked into once.
        """
        words = str(call.error.get("error") if type(call.error) is dict else call.error)
        last_words, last_accepted, finding = self._last.get(conversation, (None, None, None))
        if finding is None or words != last_words or accepted is not last_accepted:
            finding = rejection(call, self._specs)
            if finding.cause == "stale-thinking" and prompt and accepted:
                finding = _with_change(finding, self._prompts, accepted, prompt)
            self._last[conversation] = (words, accepted, finding)
        return finding

    def broken_stream(self, call: Call) -> tuple[str, Finding]:
        """Return the state and the finding for a stream that ended early, with any error that it held."""
        state = "broke off"
        summary = "the stream ended early, and the log gives no error: the user may have stopped it"
        if call.error:
            words = " ".join(read_rejection(self._specs, call.error).message.split())[:_LONGEST]
            kind = _error_type(call)
            state += f": {kind}" if kind else ""
            summary = f'the stream broke off with {kind or "the error"} "{words}"'
        return state, Finding("broken", "broken-stream", summary, REMEDIES["broken-stream"])


def _error_type(call: Call) -> str:
    """Return a name such as "overloaded_error". The error may be wrapped once or twice."""
    kinds = (dig(call.error, ("error", "type")), dig(call.error, ("type",)))
    return next(
        (kind[:40] for kind in kinds if type(kind) is str and kind.isidentifier() and kind != "error"), ""
    )


def _with_change(finding: Finding, prompts: Prompts, old: Prompt, new: Prompt) -> Finding:
    """Add to a rejection of stale thinking the change since the last request that was accepted."""
    same = common_prefix_length(old.keys, new.keys)
    if same == len(old.keys):
        return finding
    edit = part_difference(prompts, old, new, same)
    return finding._replace(
        summary=f"`{edit.path}` changes before thinking; {finding.summary}", **edit._asdict()
    )


def _from_fault(fault: Fault, outcome: str) -> Finding:
    return Finding(
        "refusal", fault.rule, f"`{fault.path}` {fault.problem}; {outcome}", fault.remedy, fault.path
    )
