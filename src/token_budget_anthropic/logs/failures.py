"""The findings of `explain` for calls that failed: rejections, and streams that broke."""

from ..core.values import dig
from ..formats.anthropic.errors import read_rejection
from .calls import Call
from .differences import part_difference
from .findings import REMEDIES, Finding
from .prompts import Prompt, Prompts
from .rejections import predict_rejection, rejection, shown_words
from .repeats import Linter, common_prefix_length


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
            words = shown_words(read_rejection(self._specs, call.error).message)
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
