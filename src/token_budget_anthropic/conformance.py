"""The conformance suite, for any adapter to run from its own tests. See `docs/conformance.md`."""

from .harness.adapters import Adapter
from .harness.cases import Case, cases
from .harness.process import ProcessAdapter
from .harness.results import Result

__all__ = ["Adapter", "Case", "ProcessAdapter", "Result", "cases"]
