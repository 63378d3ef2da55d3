"""Strategies for `TokenBudget(strategy=...)`, and what you need to write your own."""

from .engine.cut.strategies import chain, clear_tool_results, drop_oldest, priority, sliding_window
from .engine.cut.summary import summarize, summarize_cached
from .engine.cut.units import Unit
from .engine.cut.window import Strategy, Window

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
    "summarize_cached",
]
