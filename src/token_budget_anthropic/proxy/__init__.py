"""The manager as an HTTP proxy, for apps in any language. It needs the `serve` extra."""

try:
    from .app import BudgetProxy
except ModuleNotFoundError as error:
    problem = f"the proxy needs {error.name}: install token-budget-anthropic[serve]"
    raise ModuleNotFoundError(problem, name=error.name) from error

__all__ = ["BudgetProxy"]
