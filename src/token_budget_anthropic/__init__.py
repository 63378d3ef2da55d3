"""Keep long Claude conversations valid, in budget and cached."""

import os
from importlib import import_module
from threading import RLock
from typing import TYPE_CHECKING

from .core.errors import (
    BudgetExceededError,
    CostExceededError,
    Fault,
    InputError,
    RequestError,
    SpecError,
    StoreError,
    StreamError,
    TokenBudgetError,
)
from .core.events import Change, Event

# The other names are imported when first used, so that a program loads only the parts that it needs.
if TYPE_CHECKING:
    from . import formats as formats
    from . import strategies
    from .budget.budget import Stats, TokenBudget
    from .budget.context import Context, to_anthropic_messages
    from .budget.recovery.retry import from_anthropic_error
    from .budget.replies import from_anthropic_response, from_anthropic_stream
    from .budget.spending import ReplyView as Reply
    from .counting.request_tokens import count_anthropic_overhead, count_request_tokens
    from .counting.usage import Usage
    from .engine.lint import lint_request
    from .engine.recall.tool import RECALL_TOOL, recall
    from .engine.stateless import fit_request, repair_request
    from .formats.anthropic.conversion import from_anthropic_context
    from .formats.anthropic.view import MessageView as Message
    from .manager.manager import BudgetManager
    from .manager.status import Status
    from .specs import Specs, load_specs
else:
    _IMPORT_PATHS = {
        "formats": ".formats",
        "strategies": ".strategies",
        "Stats": ".budget.budget:Stats",
        "TokenBudget": ".budget.budget:TokenBudget",
        "Context": ".budget.context:Context",
        "to_anthropic_messages": ".budget.context:to_anthropic_messages",
        "from_anthropic_error": ".budget.recovery.retry:from_anthropic_error",
        "from_anthropic_response": ".budget.replies:from_anthropic_response",
        "from_anthropic_stream": ".budget.replies:from_anthropic_stream",
        "Reply": ".budget.spending:ReplyView",
        "count_anthropic_overhead": ".counting.request_tokens:count_anthropic_overhead",
        "count_request_tokens": ".counting.request_tokens:count_request_tokens",
        "Usage": ".counting.usage:Usage",
        "lint_request": ".engine.lint:lint_request",
        "RECALL_TOOL": ".engine.recall.tool:RECALL_TOOL",
        "recall": ".engine.recall.tool:recall",
        "repair_request": ".engine.stateless:repair_request",
        "fit_request": ".engine.stateless:fit_request",
        "from_anthropic_context": ".formats.anthropic.conversion:from_anthropic_context",
        "Message": ".formats.anthropic.view:MessageView",
        "BudgetManager": ".manager.manager:BudgetManager",
        "Status": ".manager.status:Status",
        "Specs": ".specs:Specs",
        "load_specs": ".specs:load_specs",
    }
    _importing = RLock()  # two threads that import one package by different modules can deadlock
    if hasattr(os, "register_at_fork"):  # a child must not inherit half of an import
        os.register_at_fork(
            before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
        )

    def __getattr__(name: str) -> object:
        if name not in _IMPORT_PATHS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module_name, _, attribute = _IMPORT_PATHS[name].partition(":")
        with _importing:
            module = import_module(module_name, __name__)
        return globals().setdefault(name, getattr(module, attribute) if attribute else module)

    def __dir__() -> list[str]:
        return [*globals().keys() | _IMPORT_PATHS.keys()]


__all__ = [
    "RECALL_TOOL",
    "BudgetExceededError",
    "BudgetManager",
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
    "Status",
    "StoreError",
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
