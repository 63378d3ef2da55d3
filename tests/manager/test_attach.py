"""`BudgetManager.attach`, with a real boto3 client. The loops are in scenarios/test_other_clients.py."""

import asyncio
import base64
import copy
import json
import subprocess
import sys
import threading

import anthropic
import pytest
from botocore.exceptions import ClientError, EventStreamError, ParamValidationError
from build import image, prose, text, th
from other_clients import BEDROCK_MODEL, ConverseAgent, boto3_client, is_summary_request, keep_working
from server import Refused

from token_budget_anthropic import BudgetManager, CostExceededError, InputError

HELLO = {"modelId": BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": "Hello."}]}]}


@pytest.fixture
def manager():
    return BudgetManager()


@pytest.fixture
def client(gateway, manager):
    return manager.attach(boto3_client(gateway))


def refusing(message, status=400):
    def fault(_):
        raise Refused(message, status)

    return fault


def test_the_app_gets_what_boto3_gives(gateway, client):
    plain = boto3_client(gateway)
    ours, theirs = client.converse(**HELLO), plain.converse(**HELLO)
    assert (ours.keys(), ours["output"]) == (theirs.keys(), theirs["output"])
    other = HELLO | {"messages": [{"role": "user", "content": [{"text": "Hi."}]}]}  # a repeat would be marked
    assert [*client.converse_stream(**other)["stream"]] == [*plain.converse_stream(**other)["stream"]]
    assert gateway.received[::2] == gateway.received[1::2]


def test_only_that_client_is_attached_and_only_once(gateway, manager, client):
    assert manager.attach(client) is client
    client.converse(**HELLO)
    boto3_client(gateway).converse(**HELLO)
    assert manager.usage().requests == 1
    with pytest.raises(InputError, match="already has another manager"):
        BudgetManager().attach(client)


def test_another_kind_of_client_is_refused_by_name(gateway, manager):
    with pytest.raises(InputError, match="not one for 'bedrock'"):
        manager.attach(boto3_client(gateway, "bedrock"))
    with pytest.raises(InputError, match=r"not Anthropic.*BudgetMiddleware"):
        manager.attach(anthropic.Anthropic(api_key="unused", base_url=gateway.url))
    with pytest.raises(InputError, match="not NoneType"):
        manager.attach(None)


def test_a_manager_does_not_import_boto3():
    program = (
        "import sys, token_budget_anthropic as t; t.BudgetManager(); sys.exit('botocore' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("method", ["converse", "converse_stream"])
@pytest.mark.parametrize(("status", "name"), [(400, "ValidationException"), (429, "ThrottlingException")])
def test_an_error_is_raised_as_boto3_raises_it(gateway, manager, client, method, status, name):
    gateway.faults = [refusing("Not today.", status)]
    with pytest.raises(getattr(client.exceptions, name), match="Not today"):
        getattr(client, method)(**HELLO)
    assert (len(gateway.received), manager.usage().requests) == (1, 0)


def test_boto3_judges_a_request_that_we_cannot_read(client):
    with pytest.raises(ParamValidationError, match="messages"):
        client.converse(modelId=BEDROCK_MODEL, messages="Hello.")


def test_the_apps_list_is_not_changed(gateway):
    keep_working(gateway)
    agent = ConverseAgent(BudgetManager(6000).attach(boto3_client(gateway)))
    agent.run(8)
    before = copy.deepcopy(request := agent.request())
    agent.client.converse(**request)
    assert len(gateway.received[-1]["messages"]) < len(request["messages"])
    assert request == before


def test_bytes_go_out_once_encoded_and_the_log_can_be_read(gateway, tmp_path, cli):
    client = BudgetManager(log=tmp_path / "log.jsonl").attach(boto3_client(gateway))
    data = image()["source"]["data"]
    picture = {"image": {"format": "png", "source": {"bytes": base64.b64decode(data)}}}
    messages = [{"role": "user", "content": [picture, {"text": "What is this?"}]}]
    gateway.script = lambda _: [{"type": "redacted_thinking"}, text("A square.")]
    reply = client.converse(modelId=BEDROCK_MODEL, messages=messages)["output"]["message"]
    [
        *client.converse_stream(modelId=BEDROCK_MODEL, messages=[*messages, reply, *HELLO["messages"]])[
            "stream"
        ]
    ]
    assert gateway.requests[-1]["messages"][0]["content"][0]["source"]["data"] == data
    assert gateway.requests[-1]["messages"][1]["content"][0]["type"] == "redacted_thinking"
    log = (tmp_path / "log.jsonl").read_text()
    assert [json.loads(line)["request"]["messages"] for line in log.splitlines()] == [
        body["messages"] for body in gateway.received
    ]
    assert "HTTPHeaders" not in log
    assert "Read 2 requests" in cli("explain", tmp_path / "log.jsonl").output


def test_each_event_is_handed_on_as_it_arrives(gateway, client):
    may_go_on, waited = threading.Event(), []

    def held_up(events):
        yield from events[:2]
        waited.append(may_go_on.wait(10))
        yield from events[2:]

    gateway.damage = held_up
    stream = client.converse_stream(**HELLO)["stream"]
    first = [next(iter(stream)), next(iter(stream))]
    may_go_on.set()
    assert (len([*first, *stream]), waited) == (5, [True])


def test_a_stream_is_billed_in_full_if_the_app_stops_at_its_last_word(gateway, manager, client):
    gateway.script = lambda _: [th(), text("Done.")]
    response = client.converse_stream(**HELLO)
    next(event for event in response["stream"] if "messageStop" in event)
    assert manager.usage().output_tokens == client.converse(**HELLO)["usage"]["outputTokens"]


def test_the_app_may_take_events_apart(gateway, manager, client):
    gateway.damage = lambda events: events[:-2]
    gateway.script = lambda _: [text(prose(500))]
    for event in client.converse_stream(**HELLO)["stream"]:
        event.popitem()[1].clear()
    assert manager.usage().output_tokens > 400


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_a_stopped_stream_is_billed_once_to_the_scope_that_sent_it(gateway, manager, client, how):
    gateway.script = lambda _: [text(prose(2000))]
    with manager.scope("chat"):
        stream = client.converse_stream(**HELLO)["stream"]
    for _ in zip(range(20), stream, strict=False):
        pass
    if how == "closed":
        stream.close()
        stream.close()
        assert manager.usage("chat").requests == 1
    del stream
    usage = manager.usage("chat")
    assert (usage.requests, usage.input_tokens > 0, 50 < usage.output_tokens < 500) == (1, True, True)


def test_an_error_in_a_stream_is_raised_where_it_came(gateway, manager, client):
    gateway.damage = lambda events: [*events[:2], {"modelStreamErrorException": {"message": "It broke."}}]
    seen = []
    with pytest.raises(EventStreamError, match="It broke"):
        seen += client.converse_stream(**HELLO)["stream"]
    assert (len(seen), manager.usage().requests) == (2, 1)


def test_an_overflow_that_opens_a_stream_is_retried(gateway, client):
    keep_working(gateway)
    gateway.window, gateway.refuses_in_stream = 9000, True
    ConverseAgent(client, streams=True).run(12)
    assert len(gateway.refusals) == 1


def test_any_other_refusal_that_opens_a_stream_is_raised_on_reading(gateway, manager, client):
    gateway.faults, gateway.refuses_in_stream = [refusing("Not today.")], True
    stream = client.converse_stream(**HELLO)["stream"]
    with pytest.raises(ClientError, match="Not today"):
        list(stream)
    assert manager.usage().requests == 0


def test_a_summary_for_a_stream_keeps_the_guardrail(gateway):
    keep_working(gateway)
    agent = ConverseAgent(BudgetManager(10_000, summarize=True).attach(boto3_client(gateway)), streams=True)
    guardrail = {"guardrailIdentifier": "g1", "guardrailVersion": "1"}
    agent.options = {"guardrailConfig": guardrail | {"streamProcessingMode": "sync"}}
    agent.run(14)
    pairs = zip(gateway.received, gateway.requests, strict=True)
    summaries = [body["guardrailConfig"] for body, request in pairs if is_summary_request(request)]
    assert summaries[:1] == [guardrail]


def strands(gateway):
    package = pytest.importorskip("strands")
    model = package.models.BedrockModel(model_id=BEDROCK_MODEL, endpoint_url=gateway.url)
    return model.client, package.Agent(model, callback_handler=None)


def langchain(gateway):
    async def ask(words):
        return [chunk async for chunk in model.astream(words)]

    package = pytest.importorskip("langchain_aws")
    model = package.ChatBedrockConverse(model=BEDROCK_MODEL, endpoint_url=gateway.url)
    return model.client, lambda words: asyncio.run(ask(words))


@pytest.mark.slow
@pytest.mark.parametrize("framework", [strands, langchain])
def test_a_scope_and_its_cap_reach_a_frameworks_own_threads(gateway, manager, framework):
    client, ask = framework(gateway)
    manager.attach(client)
    with manager.scope("chat", max_cost=0.0001):
        ask("Hello.")
        with pytest.raises(CostExceededError, match="'chat'"):
            ask("And again.")
    assert (manager.usage("chat").requests, len(gateway.received)) == (1, 1)
