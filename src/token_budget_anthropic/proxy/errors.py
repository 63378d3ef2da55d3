"""The proxy's own errors, as responses in the API's shape."""

import json
import logging
import traceback

from starlette.responses import Response

from ..core.errors import BudgetExceededError, CostExceededError, StoreError, TokenBudgetError
from ..formats.protocol import find_format

ERROR_HEADER = "token-budget-error"  # holds the code, and so tells our errors from the upstream's
_ANSWERS = (  # the first that matches; clients retry 408, 409, 429 and 5xx
    (CostExceededError, 402, "cost_exceeded"),
    (BudgetExceededError, 400, "budget_exceeded"),
    (StoreError, 503, "store_failed"),
    (TokenBudgetError, 400, "invalid_request"),
)

logger = logging.getLogger("token_budget_anthropic")


class HTTPError(Exception):
    """A failure of HTTP itself, or of the upstream."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def error_response(error: Exception, format: str) -> Response:
    known = _as_http_error(error)
    body = find_format(format).write_error(known.status, f"token-budget: {known}", known.code)
    return Response(json.dumps(body), known.status, {ERROR_HEADER: known.code}, "application/json")


def _as_http_error(error: Exception) -> HTTPError:
    if isinstance(error, HTTPError):
        return error
    for kind, status, code in _ANSWERS:
        if isinstance(error, kind):
            return HTTPError(status, code, str(error))
    # The exception's own message may quote a key or the conversation, so it is left out.
    name = type(error).__name__
    logger.error("the proxy failed with %s:\n%s", name, "".join(traceback.format_tb(error.__traceback__)))
    return HTTPError(500, "internal_error", f"the proxy failed with {name}")
