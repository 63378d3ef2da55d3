"""Middleware for the Anthropic SDK. It needs the `sdk` extra; nothing else in the package imports the SDK."""

from .middleware import BudgetMiddleware

__all__ = ["BudgetMiddleware"]
