"""Anthropic's own format, which needs no converting."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ...core.errors import Fault
from ...core.values import Json
from ...specs import Specs
from ..protocol import FindKnown, Format
from ..signs import naming_the_format, refuse_other_format, starts_with_system_message
from .stream import Accumulator

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Unconverted(NamedTuple):
    """A request that is already in Anthropic's format, so each step of converting it does nothing."""

    body: Json
    specs: Specs
    known: tuple[()] = ()

    def write(self, fitted: Json, copy: bool = False) -> Json:
        return fitted

    def write_summary(self, fitted: Json) -> Json:
        return fitted

    def faults(self) -> list[Fault]:
        return []

    def positions(self, index: int) -> list[int]:
        return [index]

    def locate(self, path: str) -> str:
        return path

    def locating_errors(self) -> AbstractContextManager[None]:
        return naming_the_format(self.body, "anthropic", self.specs)


class AnthropicFormat(Format):
    name = "anthropic"

    def __init__(self, specs: Specs) -> None:
        self.specs = specs

    def read_request(self, request: Any, find_known: FindKnown | None = None) -> Unconverted:
        tools = request.get("tools") if type(request) is dict else None
        has_nameless_tool = (
            type(tools) is list and tools and type(tools[0]) is dict and "name" not in tools[0]
        )
        if has_nameless_tool or starts_with_system_message(request):  # neither raises an error of its own
            refuse_other_format(request, self.name, self.specs)
        return Unconverted(request, self.specs)

    def read_reply(self, reply: Any) -> Any:
        return reply

    def read_usage(self, usage: Any) -> Any:
        return usage

    def accumulator(self) -> Accumulator:
        return Accumulator(self.specs)

    def read_error(self, status: int | None, body: Any, sent: Json | None = None) -> Any:
        return body

    def write_error(self, status: int, message: str, code: str = "") -> Json:
        return error_body(status, message)


def error_type(status: int | None) -> str:
    """Return the `type` that the API gives an error with this HTTP status."""
    status = status or 400
    return ERROR_TYPES.get(status) or (ERROR_TYPES[400] if status < 500 else "api_error")


def error_body(status: int | None, message: str, **details: Any) -> Json:
    """Return an error in the form that the API sends."""
    return {"type": "error", "error": {"type": error_type(status), "message": message, **details}}
