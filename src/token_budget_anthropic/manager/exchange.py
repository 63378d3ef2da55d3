"""One request's way to its answer, with no I/O.

Given a request, the exchange says what to send. Given the answer, it says to hand that back, or to send
something else: a retry, or a request for a summary. Its outbox holds the bills, log lines and events.
"""

from collections.abc import Callable, Coroutine, Generator, Iterable
from functools import partial
from itertools import count
from json import dumps
from types import coroutine
from typing import Any, NamedTuple, get_args

from ..budget.context import next_context, repair_of
from ..budget.learning import store_reply
from ..budget.positions import faults_by_position
from ..budget.recovery.retry import learn_from_error
from ..budget.spending import Bill
from ..budget.state import State
from ..core.errors import BudgetExceededError, InputError, RequestError, TokenBudgetError
from ..core.events import Event, Kind
from ..core.values import Json, dig
from ..engine.body import write_request
from ..engine.cut.model_summaries import model_summaries
from ..engine.cut.window import Strategy, Window, name_of
from ..formats.anthropic.assemble import assemble
from ..formats.anthropic.errors import is_transient
from ..formats.anthropic.view import message_of
from ..formats.protocol import Converted, Format
from ..model.message import Message
from ..rules.repair import Repair
from .billing import bill_for_reply
from .scope import Options
from .summaries import summary_request

UNREAD = object()  # in place of an answer's body that the app will read, such as a stream's
_HEADROOM = 1.25  # on the estimate of a request that could not be read


class Send(NamedTuple):
    """Send this body. A request for a summary is the manager's own, and is never streamed."""

    body: Json
    is_summary: bool = False


class Callback(NamedTuple):
    """Call this function of the user's, in the app's own thread or task, and give back its result."""

    function: Callable[[], Any]


class Answer(NamedTuple):
    """What the server answered. `body` is JSON, or else text, or `UNREAD`."""

    status: int
    body: Any
    response: Any = None  # the driver's own object, which it gets back with the answer to hand to the app

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


class Completed(NamedTuple):
    """A request that was sent, and its answer, as the log holds them."""

    sent: Send
    status: int
    response: Any


Step = Send | Callback | Answer  # an `Answer` is the last step: hand it to the app


class Followed(NamedTuple):
    """A request that has been read: its way back to its own format, and a state that holds its messages."""

    converted: Converted
    body: Json  # in Anthropic's shape, with its own copy of the options
    state: State


class Exchange:
    """Fits one request, retries it if that may help, and stores its reply. Drive it with `next_step`.

    If the request could not be read, give that error in place of `followed`.
    """

    def __init__(
        self,
        request: Json,
        format: Format,
        followed: Followed | TokenBudgetError,
        options: Options,
        can_wait: bool = False,
    ) -> None:
        self.outbox: list[Event | Bill | Completed] = []
        self.reply: Message | None = None  # once it is stored
        self.tokens_used = 0  # of the request that was last given out
        self.is_retry = False
        self.fitted: Json | None = None  # in Anthropic's shape; None if it goes out as the app wrote it
        self._request, self._format, self._options, self._can_wait = request, format, options, can_wait
        self._followed = followed
        self._sent = Send(request)
        self._summary_failure = ""  # why the request for a summary failed, in words for a warning
        self._steps: Coroutine[Step, Any, Answer] = self._run()

    def next_step(self, result: Any = None) -> Step:
        """Give the last step's result, or the exception that it raised, and get the next step."""
        try:
            return (
                self._steps.throw(result) if isinstance(result, BaseException) else self._steps.send(result)
            )
        except StopIteration as done:
            answer: Answer = done.value
            return answer

    def receive_body(self, status: int, body: Any) -> None:
        """Take the body of a successful answer that was handed back unread."""
        self._receive(status, self._read_reply(body), first_usage=None, logged=body)

    def receive_stream(self, status: int, events: Iterable[Any]) -> None:
        """Take the events of a stream that was handed back, as many as arrived."""
        events = [*events]
        reply, first_usage = self._format.read_stream(events)
        self._receive(status, reply, first_usage, logged=reply, events=events)

    async def _run(self) -> Answer:
        """Send the request until it succeeds or no retry can help. Return the answer for the app.

        After failed retries that is the first error, unless the last one is transient.
        """
        await self._fit_or_pass_on()
        first_error: Answer | None = None
        for retry in count(1):  # the budget gives up after a few
            try:
                answer: Answer = await _ask_driver(self._sent)
            except BaseException:
                if first_error:
                    self._learn_from_error(status=None, error=None)
                raise
            if answer.is_success:
                if answer.body is not UNREAD:
                    self.receive_body(answer.status, answer.body)
                break
            self.outbox.append(Completed(self._sent, answer.status, answer.body))
            error = self._format.read_error(answer.status, answer.body, self.fitted)
            if not self._learn_from_error(answer.status, error):
                return answer if is_transient(answer.status) else first_error or answer
            first_error = first_error or answer
            self.is_retry = True
            self.outbox.append(Event("retry", "retry", f"the API answered {answer.status}; retry {retry}"))
            try:
                await self._fit()
            except (BudgetExceededError, RequestError):
                self._learn_from_error(status=None, error=None)
                return first_error
        return answer

    async def _fit_or_pass_on(self) -> None:
        """Fit the request. If that fails, let it go out as it is, unless it may be over `max_tokens`."""
        try:
            await self._fit()
        except (InputError, RequestError, BudgetExceededError) as error:
            self.tokens_used = self._estimate_from_json()
            if self._may_exceed_limit():
                raise
            text = f"the request goes out as it is, since it could not be fitted: {_without_text(error)}"
            self._warn("not_fitted", text)

    async def _fit(self) -> None:
        if isinstance(self._followed, TokenBudgetError):
            raise self._followed
        converted, body, state = self._followed
        state.listeners = {kind: (kind, self.outbox.append) for kind in get_args(Kind) if kind != "usage"}
        state.strategy = self._strategy(state)
        state.fitting = True
        try:
            with converted.locating_errors(), faults_by_position(state):
                context = await next_context(state, self._can_wait)
                fitted = _request_to_send(body, repair_of(context))
        finally:
            state.fitting, state.strategy = False, None
        self._sent = Send(converted.write(fitted))
        self.fitted, self.tokens_used = fitted, context.tokens_used

    def _strategy(self, state: State) -> Strategy | None:
        if self._options.strategy:
            return _as_callback(self._options.strategy)
        is_guess = state.lessons.trial and state.lessons.trial["guesses"]  # its cut may be undone at once
        if self._options.summarize and not is_guess:
            return model_summaries(self._ask_for_summary, self._warn_of_summary)
        return None

    async def _ask_for_summary(self, history: Json) -> Json | None:
        """Return the reply, or None if the request fails in any way: the app's own must still go out."""
        assert isinstance(self._followed, Followed)
        converted, body, state = self._followed
        try:
            request, tokens = summary_request(history, body, state)
            step = Send(converted.write_summary(request), is_summary=True)
            answer: Answer = await _ask_driver(step)
        except Exception as error:
            self._summary_failure = type(error).__name__
            return None
        self.outbox.append(Completed(step, answer.status, answer.body))
        if not answer.is_success:
            self._summary_failure = f"status {answer.status}"
            return None
        reply = self._read_reply(answer.body)
        self._bill(reply, tokens)
        return reply if type(reply) is dict else None

    def _warn_of_summary(self, code: str, message: str) -> None:
        self._warn(code, f"{message} ({self._summary_failure})" if self._summary_failure else message)

    def _warn(self, code: str, message: str) -> None:
        self.outbox.append(Event("warning", code, message))

    @property
    def _state(self) -> State | None:
        """The state that the answer teaches, unless the request went out as the app wrote it."""
        return self._followed.state if isinstance(self._followed, Followed) and self.fitted else None

    def _estimate_from_json(self) -> int:
        """Size a request that cannot be read by its JSON."""
        return self._options.settings.estimator.text(dumps(self._request, ensure_ascii=False, default=str))

    def _may_exceed_limit(self) -> bool:
        """Tell whether the request, as it is, could be over the user's own `max_tokens`."""
        settings = self._options.settings
        if settings.max_tokens is None:
            return False
        is_on_server = bool(self._request.get("thread"))
        return is_on_server or self.tokens_used * _HEADROOM > settings.max_tokens - settings.reserve

    def _learn_from_error(self, status: int | None, error: Any) -> bool:
        """Return whether the next request will differ, so that a retry is worth it."""
        state = self._state
        return state is not None and learn_from_error(state, state.sent, status, error)

    def _read_reply(self, body: Any) -> Any:
        """Return a reply in Anthropic's shape, or only its usage if the rest cannot be read."""
        try:
            return self._format.read_reply(body)
        except InputError:
            return {"usage": self._format.read_usage(dig(body, ("usage",)))}

    def _receive(self, status: int, reply: Any, first_usage: Any, logged: Any, events: Any = None) -> None:
        """Log and bill a successful answer. Store its reply, or learn from the error in its stream."""
        self.outbox.append(Completed(self._sent, status, logged))
        self._bill(reply, self.tokens_used, events)
        if error := dig(reply, ("error",)):  # it came in the stream
            self._learn_from_error(status, error if dig(error, ("error",)) else reply)
        elif state := self._state:
            try:
                self.reply = message_of(store_reply(state, state.sent, reply, first_usage))
            except InputError as error:  # the app's client will judge it
                text = f"a reply could not be read, at {error.path or 'its top'}"
                self._warn("unreadable_reply", text)

    def _bill(self, reply: Any, input_tokens: int, events: Any = None) -> None:
        body, settings = self._request, self._options.settings
        if isinstance(self._followed, Followed):
            body, settings = self._followed.body, self._followed.state.settings
        if bill := bill_for_reply(reply, model_of(body), input_tokens, events, settings):
            self.outbox.append(bill)


def _request_to_send(body: Json, repair: Repair) -> Json:
    """Return the request to send. It shares its content with the state, since a driver only encodes it."""
    parts = ((message.role, message.wire, message.hints) for message in repair.system + repair.messages)
    return write_request(body, repair, assemble(parts, repair.specs))


def model_of(request: Json) -> str | None:
    """Return the model that a request names, even if the rest of it cannot be read."""
    # The key is "model", or "modelId" in Converse.
    return next((id for key, id in request.items() if key.startswith("model") and type(id) is str), None)


@coroutine
def _ask_driver(step: Send | Callback) -> Generator[Step, Any, Any]:
    """Suspend the exchange: `next_step` returns this step, and its next call gives the result."""
    return (yield step)


def _as_callback(strategy: Strategy) -> Strategy:
    """Return a strategy that hands this one to the driver as a `Callback`.

    A user's strategy may do I/O or be async, and the exchange does neither.
    """

    async def run(window: Window) -> Any:
        return await _ask_driver(Callback(partial(strategy, window)))

    run.__name__ = name_of(strategy)
    return run


def _without_text(error: TokenBudgetError) -> str:
    """Describe an error for an event, which must not quote the conversation."""
    if isinstance(error, RequestError):
        return ", ".join(f"{fault.path} breaks the rule {fault.rule}" for fault in error.faults[:3])
    if isinstance(error, InputError):
        return f"{error.path or 'it'} cannot be read"
    return "it is over the model's limits"
