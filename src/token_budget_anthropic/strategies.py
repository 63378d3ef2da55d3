"""Strategies for `TokenBudget(strategy=...)`, and what you need to write your own."""

from .engine.strategies import chain, clear_tool_results, drop_oldest, priority, sliding_window
from .engine.summary import summarize, summarize_cached
from .engine.units import Unit
from .engine.window import Strategy, Window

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
