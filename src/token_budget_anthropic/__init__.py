"""Keep long Claude conversations valid, in budget and cached."""

from . import strategies
from .budget.budget import Stats, TokenBudget
from .budget.context import Context, to_anthropic_messages
from .budget.refusals import from_anthropic_error
from .budget.replies import from_anthropic_response, from_anthropic_stream
from .budget.spending import ReplyView as Reply
from .convert.requests import from_anthropic_context
from .convert.view import MessageView as Message
from .core.errors import (
    BudgetExceededError,
    CostExceededError,
    Fault,
    InputError,
    RequestError,
    SpecError,
    StreamError,
    TokenBudgetError,
)
from .core.events import Change, Event
from .counting.requests import count_anthropic_overhead, count_request_tokens
from .counting.usage import Usage
from .engine.recall_tool import RECALL_TOOL, recall
from .engine.requests import lint_request, repair_request
from .engine.stateless import fit_request
from .specs import Specs, load_specs

__all__ = [
    "RECALL_TOOL",
    "BudgetExceededError",
    "Change",
    "Context",
    "CostExceededError",
    "Event",
    "Fault",
    "InputError",
    "Message",
    "Reply",
    "RequestError",
    "SpecError",
    "Specs",
    "Stats",
    "StreamError",
    "TokenBudget",
    "TokenBudgetError",
    "Usage",
    "count_anthropic_overhead",
    "count_request_tokens",
    "fit_request",
    "from_anthropic_context",
    "from_anthropic_error",
    "from_anthropic_response",
    "from_anthropic_stream",
    "lint_request",
    "load_specs",
    "recall",
    "repair_request",
    "strategies",
    "to_anthropic_messages",
]
