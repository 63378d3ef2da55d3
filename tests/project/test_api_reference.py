"""The API reference follows the code: `scripts/api_reference.py`."""

import runpy

from conftest import ROOT

import token_budget_anthropic

api_reference = runpy.run_path(str(ROOT / "scripts/api_reference.py"))["api_reference"]

SOURCE = '''
__all__ = ["Gauge", "LIMIT"]
LIMIT = 3  # metres


class _Base:
    def read(self, port: str, *, unit: str = "m") -> "GaugeView":
        """Read the gauge.

        Args:
            port: Where it stands.
        """


class GaugeView(_Base):
    height: float  # above the datum

    def __init__(self, state):
        """:meta private:"""

    def _reset(self): ...


Gauge = GaugeView
'''


def test_a_new_public_module_is_picked_up_with_its_members(tmp_path, monkeypatch):
    (tmp_path / "tides/core").mkdir(parents=True)
    (tmp_path / "tides/__init__.py").touch()
    (tmp_path / "tides/gauges.py").write_text(SOURCE)
    (tmp_path / "tides/core/__init__.py").write_text('__all__ = ["internal"]\ninternal = 1')
    monkeypatch.syspath_prepend(tmp_path)
    page = "\n".join(api_reference("tides"))
    assert "read(port: str, *, unit: str = 'm') -> Gauge\n" in page
    assert "- `port`: Where it stands." in page
    assert "- `height: float`: above the datum" in page
    assert "LIMIT = 3\n```\nmetres" in page
    assert [word for word in ("internal", "_reset", "state", "GaugeView") if word in page] == []


def test_every_exported_name_is_on_the_page():
    page = "\n".join(api_reference())
    assert [name for name in token_budget_anthropic.__all__ if f"{name}`" not in page] == []
    assert all(f"`{name}`" in page for name in ("TokenBudget.fit", "BudgetMiddleware", "drop_oldest"))
