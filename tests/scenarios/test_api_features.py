"""The API's own features work as they do without us: resumes, fallbacks, compaction and task budgets."""

import json

import anthropic
import pytest
from agents import TOOLS, working
from build import BINDING, A, U, blocks_in, prose, res, text, th, use
from clients import Api
from server import Refused

from token_budget_anthropic import TokenBudget, from_anthropic_response
from token_budget_anthropic.middleware import BudgetMiddleware

BUDGET = 8000
FALLBACK = "claude-opus-4-8"
TASK_BUDGET = {"task_budget": {"type": "tokens", "total": 100_000}}
WAYS = pytest.mark.parametrize("way", ["one worker", "workers", "fit"])


def asker(api, way, events=None, **options):
    """Return a function that sends a request by one way, and returns the reply's JSON."""
    options, listener = (
        {"max_tokens": BUDGET, "cache": True, **options},
        ([] if events is None else events).append,
    )
    budget, store, only = TokenBudget(**options), {}, BudgetMiddleware(on_event=listener, **options)
    budget.on("warning", listener)

    def worker():
        return only if way == "one worker" else BudgetMiddleware(store=store, on_event=listener, **options)

    client = api.client(lambda request, call_next: worker().handle(request, call_next))

    def ask(messages, **more):
        request = {"model": BINDING, "max_tokens": 500, "tools": TOOLS, "messages": messages, **more}
        if way != "fit":
            return client.beta.messages.create(**request).to_dict()
        api.requests.append(fitted := budget.fit(request))
        from_anthropic_response(reply := api.reply(fitted, api.script(fitted)), budget)
        return reply

    return ask


def run(ask, messages, turns, **more):
    for _ in range(turns):
        content = ask(messages, **more)["content"]
        messages += [A(*content), U(res(content[-1]["id"], prose(500, content[-1]["id"])))]
    return messages


def prompt_of(request, length=None):
    return request.get("tools"), request.get("system"), request["messages"][:length]


class Pausing(Api):
    """Stops each reply after a long first part, with a token that holds only for the same request."""

    def __init__(self):
        super().__init__(bytes_per_token=2.0)
        self.paused = None
        self.script = lambda request: (
            [th(), use(f"t{len(self.log)}")]
            if request["resumption"].get("token")
            else [th(), text(prose(400, len(self.log) + 1))]
        )

    def reply(self, request, content):
        if request["resumption"].get("token"):
            if prompt_of(request, -1) != prompt_of(self.paused):
                raise Refused("the resumption token does not match the request")
            return super().reply(request, content)
        self.paused = request
        details = {"type": "max_tokens", "resumption": {"type": "available", "token": "TOKEN"}}
        return super().reply(request, content) | {"stop_reason": "max_tokens", "stop_details": details}


@pytest.mark.parametrize("how", ["create", "stream"])
def test_the_sdks_auto_resume_sends_the_same_history_and_markers(how):
    api, messages = Pausing(), [U("Port the parser.")]
    client = api.client(anthropic.BetaAutoResumeMiddleware(max_resumes=2), BudgetMiddleware(BUDGET))

    def ask(messages):
        request = {"model": BINDING, "max_tokens": 500, "tools": TOOLS, "messages": messages}
        if how == "create":
            return client.beta.messages.create(**request).to_dict()
        with client.beta.messages.stream(**request) as events:
            return {
                "content": [block.to_dict(exclude_none=True) for block in events.get_final_message().content]
            }

    run(ask, messages, 16)
    assert (len(api.requests), api.refusals) == (32, [])
    assert len(api.requests[-1]["messages"]) < len(messages) - 6
    total, read = map(sum, zip(*api.log, strict=True))
    assert read > 0.7 * total


@WAYS
@pytest.mark.parametrize(
    ("more", "part"),
    [
        ({"resumption": {"type": "enabled", "token": "TOKEN"}}, [A(prose(1500, "the first part"))]),
        ({"model": FALLBACK, "fallback_credit_token": "TOKEN"}, [A(prose(1500, "the first part"))]),
        ({"model": FALLBACK, "fallback_credit_token": "TOKEN"}, []),
    ],
    ids=["resume", "fallback with a part", "fallback"],
)
def test_a_request_with_a_token_repeats_the_one_before(way, more, part):
    api, messages = working(), [U("Port the parser.")]
    ask = asker(api, way)
    for turn in range(14):
        api.script = lambda _: [text(prose(1500, "the first part"))]
        ask(messages, system="Be brief.")
        api.script = lambda _, turn=turn: [use(f"t{turn}")]
        ask(messages + part, system="Be brief.", **more)
        before, resumed = api.requests[-2:]
        assert prompt_of(resumed, len(before["messages"])) == prompt_of(before)
        assert resumed["messages"][len(before["messages"]) :] == part
        messages += [A(text(prose(1500, "the first part")), use(f"t{turn}")), U(res(f"t{turn}"))]
    assert len(before["messages"]) < len(messages) - 6
    assert "cache_control" in json.dumps(before)


@WAYS
def test_a_request_for_compaction_is_not_cut(way):
    api = working()
    ask = asker(api, way)
    messages = run(ask, [U("Port the parser.")], 25)
    assert len(blocks_in(api.requests[-1]["messages"], "tool_result")) < 20

    script, api.script = api.script, lambda _: [text("A summary.")]
    ask(messages, compaction={"type": "summarize"})
    sent = api.requests[-1]["messages"]
    assert blocks_in(sent, "tool_result") == blocks_in(messages, "tool_result")
    assert 0 < len(blocks_in(sent, "thinking")) < 12  # only what was written before the first cut

    api.script = script  # an app may go on without the summary
    run(ask, messages, 2)
    assert api.refusals == []
    assert api.log[-1][0] <= BUDGET


def test_a_request_for_compaction_is_still_cut_to_the_window():
    api, messages = Api(), [U("Go."), *(m for n in range(30) for m in (A("Yes."), U(prose(8000, n + 1))))]
    asker(api, "fit")(messages, model="claude-haiku-4-5", compaction={"type": "summarize"})
    assert BUDGET < api.log[-1][0] < 200_000


@WAYS
@pytest.mark.parametrize(
    ("edit", "trigger"),
    [
        ({"type": "compact_20260112"}, "150,000"),
        (
            {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 30_000}},
            "30,000",
        ),
        ({"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 5000}}, None),
        ({"type": "clear_tool_uses_20250919", "trigger": {"type": "tool_uses", "value": 30_000}}, None),
        ({"type": "clear_thinking_20251015"}, None),
    ],
)
def test_a_trigger_above_the_budget_is_warned_of_once(way, edit, trigger):
    events = []
    run(asker(working(), way, events), [U("Go.")], 3, context_management={"edits": [edit]})
    told = [event.message for event in events if event.code == "trigger_above_budget"]
    assert [trigger in each and "8,000" in each for each in told] == ([True] if trigger else [])


@WAYS
def test_a_task_budget_goes_on_counting_after_a_cut(way):
    api, whole = working(), working()
    ask = asker(api, way)
    messages = run(ask, [U("Port the parser.")], 30, output_config=TASK_BUDGET)
    run(asker(whole, "fit", max_tokens=None), [U("Port the parser.")], 30)
    remaining = [request["output_config"]["task_budget"].get("remaining") for request in api.requests]
    cuts = [turn for turn in range(1, 30) if api.log[turn][0] < api.log[turn - 1][0]]
    assert [turn for turn in range(1, 30) if remaining[turn] != remaining[turn - 1]] == cuts
    assert (remaining[0], len(cuts) > 1) == (None, True)
    for turn in cuts:
        assert 100_000 - remaining[turn] == pytest.approx(whole.log[turn][0] - whole.log[0][0], rel=0.1)

    ask([*messages, A("Done."), U("Now the tests.")], output_config=TASK_BUDGET)  # a new loop starts afresh
    assert api.requests[-1]["output_config"] == TASK_BUDGET


def test_an_app_that_counts_its_task_budget_down_itself_is_left_to_it():
    api, own = working(), {"task_budget": {**TASK_BUDGET["task_budget"], "remaining": 5}}
    run(asker(api, "one worker"), [U("Go.")], 15, output_config=own)
    assert all(request["output_config"] == own for request in api.requests)
