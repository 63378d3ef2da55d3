"""The formats of the APIs that a conversation can be converted to and from."""

from importlib import import_module
from typing import TYPE_CHECKING

from .losses import LossWarning

if TYPE_CHECKING:
    from . import converse, openai
else:

    def __getattr__(name: str) -> object:
        """These two stand above the budget, and few programs need both, so each is imported on first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f".{name}", __name__)


__all__ = ["LossWarning", "converse", "openai"]
