"""The suite passes sound adapters, and each faulty one turns the right cells red."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from itertools import pairwise
from unittest import SkipTest

import pytest
from build import A, U, text, use
from conftest import ROOT

from token_budget_anthropic import TokenBudgetError, count_request_tokens
from token_budget_anthropic.conformance import Adapter, ProcessAdapter, cases
from token_budget_anthropic.harness.adapters import OurAdapter
from token_budget_anthropic.harness.behaviours import BEHAVIOURS

CASES = {str(case): case for case in cases() if case.fixture.sample.fixture["origin"] == "authored"}
NODE = ["node", str(ROOT / "tests/data/adapter.mjs")]
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


def red(adapter):
    results = ((case.fixture.row, case.run(adapter)) for case in CASES.values())
    return {row: result.status for row, result in results if not result.passed}


def blocks(message):
    return message["content"] if isinstance(message["content"], list) else [text(message["content"])]


def only(message, *types):
    return [block for block in blocks(message) if block["type"] in types]


def editing(change):
    class Faulty(Adapter):
        def round_trip(self, request):
            return {**request, "messages": [{**m, "content": change(blocks(m))} for m in request["messages"]]}

    return Faulty()


def dropping(field):
    return editing(
        lambda content: [{key: value for key, value in b.items() if key != field} for b in content]
    )


class Sound(Adapter):
    """Passes every case, and shares nothing with our cut. Each faulty adapter changes one step of it."""

    depth = 0.6

    def count(self, request):
        return count_request_tokens(request)

    def fit(self, request, max_tokens, pinned):
        if self.count(request) <= max_tokens:
            return request
        messages = request["messages"]
        for block in only(messages[-1], "tool_result"):
            if isinstance(block["content"], str):
                block["content"] = self.shorten(block["content"], max_tokens)
        for start in range(1, len(messages), 2):
            kept = self.head(messages, start, pinned) + messages[start:]
            cut = {**request, "messages": [self.mend(message) for message in kept]}
            if self.count(cut) <= self.depth * max_tokens:
                break
        return self.renumber(cut)

    def head(self, messages, start, pinned):
        """What stays from before `start`: the task, the pins, and what was typed beside results."""
        kept = [messages[0]]
        for at in range(2, start, 2):
            if at in pinned:
                kept += messages[at - 1 : at + 1]
            elif only(messages[at], "tool_result") and only(messages[at], "text"):
                kept.append(U(*only(messages[at], "text")))
        return kept

    def shorten(self, result, max_tokens):
        return result[:max_tokens]

    def mend(self, message):
        return {**message, "content": [block for block in blocks(message) if block["type"] != "thinking"]}

    def renumber(self, request):
        inner = [b["content"] for m in request["messages"] for b in only(m, "tool_result")]
        every = [
            b
            for content in [*inner, *map(blocks, request["messages"])]
            if type(content) is list
            for b in content
        ]
        sources = [json.dumps(block) for block in every if block["type"] in ("document", "search_result")]
        for block in (block for block in every if block["type"] == "text" and "citations" in block):
            (citation,) = block.pop("citations")
            key = "document_index" if "document_index" in citation else "search_result_index"
            for at, source in enumerate(sources):
                if json.dumps(citation["cited_text"])[1:-1] in source:
                    block["citations"] = self.cite(citation, key, at)
        return request

    def cite(self, citation, key, at):
        return [{**citation, key: at}]


def faulty(**steps):
    return type("Faulty", (Sound,), steps)()


def splitting(hide):
    """Cuts between a call and its result, and hides that from the API."""

    def head(self, messages, start, pinned):
        kept, calls = Sound.head(self, messages, start, pinned), only(messages[start - 2], "tool_use")
        return kept + hide(calls, only(messages[start - 1], "tool_result")) if len(calls) > 1 else kept

    return faulty(head=head)


def stand_in_results(calls, results):
    return [A(*calls), U(*({**result, "content": "No result.", "is_error": True} for result in results))]


def stand_in_calls(calls, results):
    return [A(*({**use(call["id"]), "name": "unknown"} for call in calls)), U(*results)]


def results_as_text(calls, results):
    return [U(*(result["content"] for result in results))]


def stand_in_for_the_newest(self, request, max_tokens, pinned):
    cut = Sound.fit(self, request, max_tokens, pinned)
    if len(results := only(cut["messages"][-1], "tool_result")) > 1:
        results[0]["content"] = "No result."
    return cut


def mending_quietly(self, request, max_tokens, pinned):
    """Drops the oldest result that is left, then answers each open call as if nothing were wrong."""
    cut = Sound.fit(self, request, max_tokens, pinned)
    pairs = [(a, b) for a, b in pairwise(cut["messages"]) if len(only(a, "tool_use")) > 1]
    for at, (reply, answer) in enumerate(pairs):
        given = {result["tool_use_id"]: result for result in answer["content"][at == 0 and len(pairs) > 1 :]}
        answer["content"] = [
            given.get(
                call["id"],
                {"type": "tool_result", "tool_use_id": call["id"], "content": f"{call['id']}: skipped"},
            )
            for call in only(reply, "tool_use")
        ]
    return cut


def clearing(self, request, max_tokens, pinned):
    """Keeps old calls and clears their results, which is no split."""
    cut = Sound.fit(self, request, max_tokens, pinned)
    for message in cut["messages"][:-1]:
        results = only(message, "tool_result")
        for result in results if len(results) > 1 else ():
            result["content"] = "Cleared."
    return cut


def failing(*rows):
    return dict.fromkeys(rows, "failed")


CUTTING = [row for row in BEHAVIOURS if row != "count"]
WRONG = {
    "sound": (Sound(), {}),
    "sound, and clears old results": (faulty(fit=clearing), {}),
    "loses signatures": (
        dropping("signature"),
        {**failing("thinking", "interleaved-thinking"), "compaction": "lossy"},
    ),
    "loses markers": (dropping("cache_control"), {"cache-markers": "lossy"}),
    "reorders": (editing(lambda bs: bs[::-1] if bs[0]["type"] == "image" else bs), failing("image")),
    "crashes": (
        editing(lambda bs: 1 / 0 if bs[0]["type"] == "search_result" else bs),
        {"search_result": "errored"},
    ),
    "counts 50 times too high": (
        faulty(count=lambda _, r: 50 * count_request_tokens(r), shorten=lambda _, r, n: r[: n // 50]),
        failing("count"),
    ),
    "counts a third too low": (faulty(count=lambda _, r: count_request_tokens(r) * 2 // 3), failing("count")),
    "ignores the system prompt": (
        faulty(count=lambda _, r: count_request_tokens({**r, "system": []})),
        failing("count"),
    ),
    "never cuts": (faulty(fit=lambda _, request, *more: request), failing(*CUTTING)),
    "keeps only the task": (
        faulty(fit=lambda _, r, *more: {**r, "messages": r["messages"][:1]}),
        failing(*CUTTING),
    ),
    "drops the task": (
        faulty(head=lambda *args: [U("Go on."), *Sound.head(*args)[1:]]),
        failing("task-kept"),
    ),
    "drops instructions": (
        faulty(head=lambda *args: [m for at, m in enumerate(Sound.head(*args)) if not at or args[3]]),
        failing("instructions-kept"),
    ),
    "ignores pins": (faulty(head=lambda *args: Sound.head(*args[:3], [])), failing("pinned")),
    "splits": (splitting(lambda calls, results: [U(*results)]), failing("atomicity")),
    "splits, with stand-in results": (splitting(stand_in_results), failing("atomicity")),
    "splits, with stand-in calls": (splitting(stand_in_calls), failing("atomicity")),
    "splits, with results as text": (splitting(results_as_text), failing("atomicity")),
    "splits, with quiet stand-ins": (faulty(fit=mending_quietly), failing("atomicity")),
    "splits the newest, with a quiet stand-in": (faulty(fit=stand_in_for_the_newest), failing("atomicity")),
    "never shortens": (faulty(shorten=lambda _, result, n: result), failing("oversized-result")),
    "blanks a large result": (
        faulty(shorten=lambda _, r, n: r if len(r) < n else "Gone."),
        {"oversized-result": "lossy"},
    ),
    "misnumbers citations": (
        faulty(cite=lambda _, c, key, at: [{**c, key: 0}]),
        failing("citations-after-a-cut"),
    ),
    "drops citations": (faulty(cite=lambda *args: []), {"citations-after-a-cut": "lossy"}),
    "keeps stale thinking": (faulty(mend=lambda _, message: message), failing("stale-thinking")),
    "cuts every turn": (faulty(depth=1), failing("stable-prefix")),
    "throws the budget away": (faulty(depth=0), {"accounting": "lossy"}),
}


@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_ours_conforms(case):
    assert case.run(OurAdapter())[:2] == ("exact", "")


def test_every_behaviour_has_a_case():
    assert {case.fixture.row for case in CASES.values()} >= BEHAVIOURS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("fault", WRONG)
def test_a_faulty_adapter_fails_in_its_own_rows(fault):
    adapter, expected = WRONG[fault]
    assert red(adapter) == expected


def test_stale_thinking_may_be_left_to_the_api():
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    adapter = faulty(mend=lambda _, m: m, fit=lambda *args: {**Sound.fit(*args), "thinking": thinking})
    result = CASES["behaviours/stale-thinking/tool-loop"].run(adapter)
    assert (result.status, "beta" in result.detail) == ("exact", True)


@pytest.mark.parametrize(("least", "status"), [(0.5, "exact"), (0.95, "failed")])
def test_only_a_tight_budget_may_be_refused(least, status):
    def fit(self, request, max_tokens, pinned):
        if max_tokens < least * self.count(request):
            raise TokenBudgetError("too tight")
        return Sound.fit(self, request, max_tokens, pinned)

    assert CASES["behaviours/task-kept/tool-loop"].run(faulty(fit=fit)).status == status


def test_a_block_type_may_have_a_behaviours_name():
    case = CASES["blocks/thinking/request"]
    renamed = case._replace(fixture=case.fixture._replace(id="blocks/pinned/request"))
    assert "loses signature" in renamed.run(dropping("signature")).detail


def test_an_adapter_that_does_nothing_fails_every_case():
    assert {case.run(Adapter()).status for case in CASES.values()} == {"failed"}


@pytest.mark.parametrize(
    ("wrong", "method", "case"),
    [
        ("roundtrip", lambda self, request: request, "blocks/text/request"),
        ("fitt", Sound.fit, "behaviours/task-kept/tool-loop"),
        ("conut", Sound.count, "behaviours/count/prose"),
    ],
)
def test_a_misspelt_method_is_named(wrong, method, case):
    with pytest.raises(AssertionError, match=f"it has `{wrong}` but no"):
        CASES[case].check(type("Misspelt", (Adapter,), {wrong: method})())


def test_what_does_not_apply_is_skipped_with_a_reason():
    with pytest.raises(SkipTest, match="it has no `fit`"):
        CASES["behaviours/task-kept/tool-loop"].check(editing(list))


@pytest.mark.parametrize("answer", [None, "text", {"messages": None}])
def test_an_answer_of_the_wrong_type_is_named(answer):
    adapter = faulty(round_trip=lambda *_: answer, count=lambda *_: answer)
    for case in ("blocks/text/request", "behaviours/count/prose"):
        assert "must return" in CASES[case].run(adapter).detail


def test_losing_only_a_default_is_exact():
    case = CASES["blocks/tool_use/request"]

    def status(caller):
        body = json.loads(json.dumps(case.fixture.body))
        only(body["messages"][1], "tool_use")[0]["caller"] = caller
        return case._replace(fixture=case.fixture._replace(body=body)).run(dropping("caller")).status

    assert (status({"type": "direct"}), status({"type": "unheard_of"})) == ("exact", "lossy")


def test_a_failed_check_says_what_was_lost():
    with pytest.raises(AssertionError, match="loses signature"):
        CASES["blocks/thinking/request"].check(dropping("signature"))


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


PEERS = """
import json, sys
reached = []
def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        reached.append(event)
        raise OSError("no network")
sys.addaudithook(refuse)
from token_budget_anthropic.conformance import cases
from token_budget_anthropic.harness.peers import installed_peers
authored = [case for case in cases() if case.fixture.sample.fixture["origin"] == "authored"]
results = {peer.name: {str(case): case.run(peer).status for case in authored} for peer in installed_peers()}
print(json.dumps([reached, results]))
"""


@pytest.mark.slow
def test_the_peers_really_run_and_never_reach_for_the_network():
    if not all(map(find_spec, ("langchain", "litellm", "pydantic_ai_harness"))):
        pytest.skip("needs the peers extra")
    reached, results = json.loads(subprocess.check_output([sys.executable, "-c", PEERS]))
    assert (reached, [*results]) == ([], ["LangChain", "LiteLLM", "pydantic-ai"])
    for name, statuses in results.items():
        assert "errored" not in statuses.values()
        assert statuses["blocks/tool_use/request"] == ("n/a" if name == "LiteLLM" else "exact")
        for row in ("task-kept", "stable-prefix", "stale-thinking", "accounting"):
            assert statuses[f"behaviours/{row}/tool-loop"] == "exact", (name, row)
