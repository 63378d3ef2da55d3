"""Strategies for `TokenBudget(strategy=...)`, and what you need to write your own."""

from .core.strategies import chain, clear_tool_results, drop_oldest, priority, sliding_window
from .core.summary import summarize
from .core.units import Unit
from .core.window import Strategy, Window

__all__ = [
    "Strategy",
    "Unit",
    "Window",
    "chain",
    "clear_tool_results",
    "drop_oldest",
    "priority",
    "sliding_window",
    "summarize",
]
