"""The driver behind `BudgetManager.attach`: it wraps two methods of one boto3 client.

Each attempt goes through the client's own method, so it is validated, signed and retried as usual.
"""

from collections import deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import wraps
from inspect import iscoroutinefunction
from threading import Lock, Thread
from typing import Any
from weakref import finalize

from ..core.errors import InputError
from ..core.values import Json, digest, omit
from .call import Call
from .exchange import UNREAD, Answer, Send

_MANAGER = "_token_budget_manager"  # the attribute by which an attached client is known
_LONGEST_WAIT = 2.0  # seconds, for an abandoned stream to be billed


def attach(manager: Any, client: Any) -> None:
    """Send the client's `converse` and `converse_stream` through the manager."""
    _check_client(client)
    if attached := vars(client).get(_MANAGER):
        if attached is manager:
            return
        raise InputError("already has another manager; make a new client, or vary options by scope", "client")
    sender, server = _Sender(client), _server_of(client)

    @wraps(client.converse)
    def converse(**request: Any) -> Json:
        call = manager._begin(request, "converse", server=server)
        return _response_of(call.run(sender.send))

    @wraps(client.converse_stream)
    def converse_stream(**request: Any) -> Json:
        call = manager._begin(request, "converse", server=server)
        answer = call.run(sender.send_for_stream)
        response = _response_of(answer)
        reader = response["stream"]
        reader.report_to(call if answer.is_success else None)
        return {**response, "stream": EventStream(reader)}

    vars(client).update({_MANAGER: manager, "converse": converse, "converse_stream": converse_stream})


def _check_client(client: Any) -> None:
    service = getattr(getattr(getattr(client, "meta", None), "service_model", None), "service_name", None)
    if service != "bedrock-runtime":
        found = f"one for {service!r}" if service else type(client).__name__
        others = "Anthropic's clients take `middleware=[BudgetMiddleware()]`; others, `token-budget serve`"
        raise InputError(f'must be a boto3 client for "bedrock-runtime", not {found}. {others}', "client")
    if iscoroutinefunction(getattr(client, "_make_api_call", None)):
        raise InputError('is async; give a boto3 client, or call `afit` with `format="converse"`', "client")
    if not hasattr(client, "converse_stream"):
        raise InputError("has no `converse_stream`; upgrade boto3", "client")


def _server_of(client: Any) -> str:
    """Return a hash of the URL and the access key. A key that rotates is neither fetched nor counted."""
    credentials = getattr(getattr(client, "_request_signer", None), "_credentials", None)
    return digest([client.meta.endpoint_url, getattr(credentials, "__dict__", {}).get("access_key")])


def _response_of(answer: Answer) -> Json:
    if isinstance(answer.response, Exception):
        raise answer.response
    response: Json = answer.response
    return response


class _Sender:
    """Sends with the methods that the client had before it was attached."""

    def __init__(self, client: Any) -> None:
        self._converse, self._converse_stream = client.converse, client.converse_stream
        self._client_error = client.exceptions.ClientError

    def send(self, step: Send) -> Answer:
        return self._answer(self._converse, step.body)

    def send_for_stream(self, step: Send) -> Answer:
        """Bedrock may open a stream only to reject the request in it. That can still be retried."""
        if step.is_summary:
            return self._answer(self._converse, _without_stream_options(step.body))
        answer = self._answer(self._converse_stream, step.body)
        if not answer.is_success:
            return answer
        reader = _Reader(answer.response["stream"], self._client_error)
        response = {**answer.response, "stream": reader}
        if rejection := reader.read_first().get("validationException"):
            reader.close_connection()
            return Answer(400, rejection, response)
        return Answer(answer.status, UNREAD, response)

    def _answer(self, method: Callable[..., Json], request: Json) -> Answer:
        try:
            response = method(**request)
        except self._client_error as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
            return Answer(status, _error_body(error), error)
        return Answer(200, omit(response, "ResponseMetadata"), response)  # the log must get no headers


def _error_body(error: Any) -> Json:
    return {"message": error.response.get("Error", {}).get("Message") or str(error)}


def _without_stream_options(request: Json) -> Json:
    if "guardrailConfig" not in request:
        return request
    return {**request, "guardrailConfig": omit(request["guardrailConfig"], "streamProcessingMode")}


class _Reader:
    """Hands on the events of botocore's stream, and gives the call a copy of them when it ends."""

    def __init__(self, stream: Any, client_error: type[Exception]) -> None:
        self._stream, self._source, self._client_error = stream, iter(stream), client_error
        self._waiting: deque[Json | Exception] = deque()  # read, but not yet handed on
        self._arrived: list[Json] = []
        self._has_ended = False
        self._call: Call | None = None
        self._lock = Lock()

    def read_first(self) -> Json:
        """Wait for the first event, and return it. The app will still get it."""
        self._read()
        return self._arrived[0] if self._arrived else {}

    def report_to(self, call: Call | None) -> None:
        self._call = call

    def next_event(self) -> Json:
        if not self._waiting:
            self._read()
        if self._has_ended:
            self.finish()
        if not self._waiting:
            raise StopIteration
        event = self._waiting.popleft()
        if isinstance(event, Exception):
            raise event
        return event

    def finish(self) -> None:
        with self._lock:
            call, self._call = self._call, None
        if call:
            call.finish(events=self._arrived)

    def close_connection(self) -> None:
        self._stream.close()

    def _read(self) -> None:
        """Read one event. Many apps stop at `messageStop`, so the usage that follows it is read with it."""
        is_stopping = False
        try:
            for event in self._source:
                self._waiting.append(event)
                self._arrived.append(deepcopy(event))  # frameworks take events apart as they read them
                is_stopping = is_stopping or "messageStop" in event
                if not is_stopping:
                    return
        except Exception as error:
            self._waiting.append(error)
            if isinstance(error, self._client_error):
                code = getattr(error, "response", {}).get("Error", {}).get("Code")
                self._arrived.append({code: _error_body(error)})
        self._has_ended = True


class EventStream:
    """Stands in for botocore's. Its reply is billed when it ends, is closed, or is no longer referred to."""

    def __init__(self, reader: _Reader) -> None:
        self._reader = reader
        self._finalizer = finalize(self, _finish_abandoned, reader)

    def __iter__(self) -> Iterator[Json]:
        return self

    def __next__(self) -> Json:
        try:
            return self._reader.next_event()
        except Exception:
            self._finalizer.detach()
            raise

    def close(self) -> None:
        self._finalizer.detach()
        self._reader.close_connection()
        self._reader.finish()


def _finish_abandoned(reader: _Reader) -> None:
    """The garbage collector may call this while its thread holds a lock that billing needs."""
    reader.close_connection()
    thread = Thread(target=reader.finish)
    try:
        thread.start()
    except RuntimeError:  # the interpreter is exiting, so no lock is held
        reader.finish()
    else:
        thread.join(_LONGEST_WAIT)
