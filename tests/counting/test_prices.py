"""Dollars, against figures worked out by hand from the published prices."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices.data import providers

from token_budget_anthropic import InputError
from token_budget_anthropic.counting.prices import check_prices, find_rates, model_name
from token_budget_anthropic.counting.usage import Usage, price_usage

SONNET = "claude-sonnet-4-6"  # $3 in, $15 out, $0.30 read, $3.75 and $6 written
JANUARY = datetime(2027, 1, 2, tzinfo=UTC).timestamp()
M = 1_000_000
OWN = {"claude-mythos-5-1": {"input": 10, "output": 50, "cache_read": 0.25}}


def cost(model=SONNET, time=JANUARY, served=None, platform=None, prices=None, **usage):
    usage = {"input_tokens": 0, **usage}
    return price_usage(usage, model, served=served, platform=platform, time=time, prices=prices).cost


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"input_tokens": 1000}, 0.003),
        ({"output_tokens": 1000}, 0.015),
        ({"cache_read_input_tokens": 1000}, 0.0003),
        ({"cache_creation_input_tokens": 1000}, 0.00375),
        (
            {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 400}},
            0.00465,
        ),
        ({"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 9}}, 0.03),
        ({"input_tokens": M, "service_tier": "batch", "server_tool_use": {"web_search_requests": 1}}, 1.51),
        ({"input_tokens": M, "inference_geo": "us"}, 3.3),
        ({"input_tokens": M, "cache_read_input_tokens": None, "output_tokens": -4, "iterations": "x"}, 3),
    ],
)
def test_each_kind_of_token(usage, dollars):
    assert cost(**usage) == pytest.approx(dollars)


def test_a_tier_follows_the_whole_prompt_and_the_date():
    assert cost("claude-haiku-5-5", input_tokens=100_000) == pytest.approx(0.01)
    over = {"input_tokens": 1000, "cache_read_input_tokens": 100_000, "output_tokens": 1000}
    assert cost("claude-haiku-5-5", **over) == pytest.approx(0.0005 + 0.005 + 0.0025)
    before = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
    assert (cost(input_tokens=M, time=before), cost(input_tokens=M)) == (6, 3)


def test_every_pass_is_priced_as_its_own_model():
    iterations = [
        {"type": "compaction", "input_tokens": 50_000, "output_tokens": 100},
        {"type": "message", "input_tokens": 1000, "output_tokens": 10},
        {"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": 2000, "output_tokens": 20},
        {"type": "message", "input_tokens": 1200, "output_tokens": 30},
    ]
    for listed in (iterations, iterations[::2]):
        usage = price_usage({"input_tokens": 2200, "output_tokens": 40, "iterations": listed}, SONNET)
        assert (usage.input_tokens, usage.output_tokens, usage.requests) == (54_200, 160, 1)
        assert usage.cost == pytest.approx((52_200 * 3 + 140 * 15 + 2000 * 5 + 20 * 25) / M)


def test_passes_do_not_add_up_to_a_dearer_tier():
    twice = [{"type": "message", "input_tokens": 60_000}] * 2
    assert cost("claude-haiku-5-5", input_tokens=120_000, iterations=twice) == pytest.approx(0.012)


@pytest.mark.parametrize(
    ("model", "served", "dollars"),
    [
        ("claude-haiku-4-5-20251001", None, 1),
        ("claude-haiku-4-5@20251001", None, 1),
        ("anthropic/claude-haiku-4.5:nitro", None, 1),
        ("claude-4-sonnet", None, 3),
        ("claude-3-5-haiku-latest", None, 0.8),
        ("claude-opus-4-6[1m]", None, 5),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5-20251001", 1),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5-20251001", 1.1),
        ("us.anthropic.claude-fable-5", "claude-opus-4-8", 5.5),
        ("my-deployment", "claude-opus-4-8", 5),
        ("claude-fable-5", "claude-opus-4-8", 5),
    ],
)
def test_spellings_and_platforms(model, served, dollars):
    assert cost(model, served=served, input_tokens=M) == pytest.approx(dollars)


@pytest.mark.parametrize(
    "model",
    ["claude-mythos-5-1", "claude-opus-4-10", "claude-opus-4-6-fast", "claude-opus-9", "gpt-5", "", None],
)
def test_an_unknown_price_is_none(model):
    assert cost(model, input_tokens=10) is None


def test_what_the_list_does_not_price_is_none():
    assert cost("claude-opus-4-8", input_tokens=M, speed="fast") == 10
    assert cost(input_tokens=M, speed="fast") is None
    assert cost("anthropic.claude-3-haiku-20240307-v1:0", cache_read_input_tokens=5) is None
    assert price_usage(None, SONNET) == price_usage({}, SONNET) == Usage(requests=1, cost=None)


def test_sums_keep_the_tokens_where_a_price_is_unknown():
    known, unknown = (price_usage({"input_tokens": M}, model) for model in (SONNET, "other"))
    assert sum([known, known], Usage()) == Usage(input_tokens=2 * M, requests=2, cost=6)
    assert known + unknown == Usage(input_tokens=2 * M, requests=2, cost=None)


def test_the_users_prices_come_first():
    prices = check_prices({**OWN, "mine": {**OWN["claude-mythos-5-1"], "input": 1}})
    usage = {"cache_read_input_tokens": M, "cache_creation_input_tokens": M, "output_tokens": M}
    assert cost("us.anthropic.claude-mythos-5-1", prices=prices, **usage) == 0.25 + 12.5 + 50
    assert cost("mine", served=SONNET, prices=prices, input_tokens=M) == 1
    assert cost(prices=prices, input_tokens=M) == 3


@pytest.mark.parametrize(
    ("prices", "words"),
    [
        ([], "prices: must be an object"),
        ({"m": 3}, "prices.m: must be an object"),
        ({"m": {"input": 1}}, "needs output and cache_read"),
        ({"m": {"inputs": 1}}, "prices.m.inputs: is no known rate"),
        ({"m": {"input": "3"}}, "must be dollars"),
        ({"m": {"input": -1}}, "must be dollars"),
    ],
)
def test_bad_prices_are_named(prices, words):
    with pytest.raises(InputError, match=words):
        check_prices(prices)


@pytest.mark.parametrize("year", [2024, 2026, 2027, 2040])
def test_every_listed_price_is_the_one_that_the_package_gives(year):
    date = datetime(year, 1, 2, tzinfo=UTC)
    anthropic = next(provider for provider in providers if provider.id == "anthropic")
    models = {model_name(model.id): model for model in anthropic.models if model_name(model.id)}
    assert len(models) > 10
    for model in models.values():
        listed = model.get_prices(date).input_mtok
        prices = [listed.base, listed.tiers[-1].price] if hasattr(listed, "tiers") else [listed] * 2
        found = [find_rates(model.id, prompt, time=date.timestamp()).input for prompt in (0, M)]
        assert found == list(map(float, prices)), model.id


def test_the_list_is_loaded_late_and_from_disk():
    program = f"""
import sys
from token_budget_anthropic.counting.usage import price_usage
events = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and events.append(event))
print("genai_prices" in sys.modules, price_usage({{"input_tokens": {M}}}, "{SONNET}").cost, events)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 3.0 []\n"
