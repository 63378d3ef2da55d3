"""The proxy's own errors, as responses in the API's shape."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.responses import Response

from ..core.errors import BudgetExceededError, CostExceededError, InputError, StoreError, TokenBudgetError
from ..core.values import Json
from ..counting.prices import WHOSE_PRICES, NoPriceError
from ..formats.protocol import find_format
from ..formats.signs import format_shown_by, title_of
from ..specs import default_specs

ERROR_HEADER = "token-budget-error"  # holds the code, and so tells our errors from the upstream's
_ANSWERS = (  # the first that matches; clients retry 408, 409, 429 and 5xx
    (CostExceededError, 402, "cost_exceeded"),
    (BudgetExceededError, 400, "budget_exceeded"),
    (StoreError, 503, "store_failed"),
    (TokenBudgetError, 400, "invalid_request"),
)
_ROUTES = {"anthropic": "/v1/messages", "openai": "/v1/chat/completions"}

logger = logging.getLogger("token_budget_anthropic")


class HTTPError(Exception):
    """A failure of HTTP itself, or of the upstream."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


@contextmanager
def naming_the_route(body: Json, format: str) -> Iterator[None]:
    """If a body cannot be read because it is not in its route's format, say which route takes it."""
    try:
        yield
    except InputError as error:
        specs = default_specs()
        shown = format_shown_by(body, specs)
        if isinstance(error, NoPriceError) or shown is None or shown == format:
            raise
        advice = f"so POST it to {_ROUTES[shown]}" if shown in _ROUTES else "which the proxy does not fit"
        raise InputError(f"the body is in the format of {title_of(shown, specs)}, {advice}") from None


def error_response(error: Exception, format: str) -> Response:
    """Return the response for any exception, with its body in the named format."""
    known = _as_http_error(error)
    body = find_format(format).write_error(known.status, f"token-budget: {known}", known.code)
    return Response(json.dumps(body), known.status, {ERROR_HEADER: known.code}, "application/json")


def _as_http_error(error: Exception) -> HTTPError:
    """Give an exception its status and code. One that is not the library's is logged as a bug."""
    if isinstance(error, HTTPError):
        return error
    for kind, status, code in _ANSWERS:
        if isinstance(error, kind):
            return HTTPError(status, code, _message_for_client(error))
    # The exception's own message may quote a key or the conversation, so it is left out.
    name = type(error).__name__
    logger.error("the proxy failed with %s:\n%s", name, "".join(traceback.format_tb(error.__traceback__)))
    return HTTPError(500, "internal_error", f"the proxy failed with {name}")


def _message_for_client(error: TokenBudgetError) -> str:
    """Word an error for an HTTP client. The library's own advice names Python's arguments and methods."""
    if isinstance(error, NoPriceError):
        return (
            f"--max-cost cannot be enforced, since {error.model!r} has no known price. "
            f"{WHOSE_PRICES}; start the proxy with --prices FILE to give others"
        )
    if isinstance(error, CostExceededError):
        spent, cap, spender, _ = error.args
        return f"{spender} has cost ${spent:,.6f}, and the proxy's --max-cost is ${cap:,.6f}"
    if isinstance(error, BudgetExceededError):
        can_be_raised = error.unit == "tokens"
        return (
            f"even after a cut, the request needs {error.needed:,} {error.unit}, with a margin for error, "
            f"but {error.available:,} are available. "
            "Shorten the system prompt, the tools or the latest messages"
            + (", or start the proxy with a larger --max-tokens" if can_be_raised else "")
        )
    return str(error)
