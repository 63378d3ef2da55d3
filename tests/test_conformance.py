"""The suite passes a sound adapter, and each faulty one turns the right cell red."""

import shutil

import pytest
from conftest import ROOT

from token_budget_anthropic import TokenBudgetError, load_specs
from token_budget_anthropic.conformance import ProcessAdapter, cases
from token_budget_anthropic.harness.adapters import OurAdapter
from token_budget_anthropic.harness.fixtures import find_fixtures
from token_budget_anthropic.harness.matrix import cells, run_matrix
from token_budget_anthropic.harness.peers import installed_peers

SPECS = load_specs()
FIXTURES = [
    fixture
    for fixture in find_fixtures()
    if fixture.part == "request" and fixture.sample.fixture["origin"] == "authored"
]
NODE = ["node", str(ROOT / "tests/data/adapter.mjs")]
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


def red(adapter):
    last = [row[-1] for row in cells(run_matrix(FIXTURES, SPECS, [adapter])).values()]
    return {cell.row: cell.status for cell in last if cell.status not in ("exact", "n/a")}


def editing(change):
    class Faulty(OurAdapter):
        def round_trip(self, request):
            for message in request["messages"]:
                if isinstance(message["content"], list):
                    message["content"] = change(message["content"])
            return request

    return Faulty()


def dropping(field):
    return editing(lambda blocks: [{key: value for key, value in b.items() if key != field} for b in blocks])


class SplitsPairs(OurAdapter):
    def fit(self, request, max_tokens, pinned):
        fitted = super().fit(request, max_tokens, pinned)
        return fitted if pinned else {**fitted, "messages": fitted["messages"][:-1]}


class LosesPins(OurAdapter):
    def fit(self, request, max_tokens, pinned):
        return super().fit(request, max_tokens, [])


class NeverCuts(OurAdapter):
    def fit(self, request, max_tokens, pinned):
        return request


class IgnoresTools(OurAdapter):
    def count(self, request):
        return super().count({**request, "tools": []})


@pytest.mark.parametrize("case", [case for case in cases() if case.fixture in FIXTURES], ids=str)
def test_ours_conforms(case):
    assert case.run(OurAdapter()).status == "exact"


@pytest.mark.parametrize(
    ("adapter", "expected"),
    [
        (
            dropping("signature"),
            {"thinking": "failed", "interleaved-thinking": "failed", "compaction": "lossy"},
        ),
        (dropping("cache_control"), {"cache-markers": "lossy"}),
        (
            editing(lambda blocks: blocks[::-1] if blocks[0]["type"] == "image" else blocks),
            {"image": "failed"},
        ),
        (
            editing(lambda blocks: 1 / 0 if blocks[0]["type"] == "search_result" else blocks),
            {"search_result": "errored"},
        ),
        (SplitsPairs(), {"atomicity": "failed"}),
        (NeverCuts(), dict.fromkeys(["atomicity", "pinned", "accounting"], "failed")),
        (LosesPins(), {"pinned": "failed"}),
        (IgnoresTools(), {"accounting": "failed"}),
    ],
)
def test_a_faulty_adapter_turns_its_cells_red(adapter, expected):
    assert red(adapter) == expected


def test_a_failed_check_says_what_was_lost():
    case = next(case for case in cases() if str(case) == "blocks/thinking/request")
    with pytest.raises(AssertionError, match="loses signature"):
        case.check(dropping("signature"))


@needs_node
@pytest.mark.parametrize("fault", ["none", "hang", "garbage", "exit"])
def test_a_program_joins_through_the_protocol(fault):
    with ProcessAdapter([*NODE, fault], timeout=3) as adapter:
        assert (adapter.name, adapter.version) == ("node", "1.0")
        assert red(adapter) == ({} if fault == "none" else {"redacted_thinking": "errored"})


@needs_node
def test_another_version_of_the_protocol_is_refused():
    with pytest.raises(TokenBudgetError, match="speaks protocol 2"):
        ProcessAdapter([*NODE, "future"])


def test_a_program_that_is_not_there_is_refused():
    with pytest.raises(TokenBudgetError, match="cannot be started"):
        ProcessAdapter(["no-such-program"])


def test_the_peers_really_run():
    pytest.importorskip("litellm", reason="needs the peers extra")
    for peer in installed_peers():
        statuses = red(peer)
        assert "text" not in statuses
        assert "lossy" in statuses.values()
        assert "errored" not in statuses.values()
