"""The proxy as an ASGI app, between real sockets."""

import gzip
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection

import anthropic
import httpx2
import pytest
from build import BINDING, A, U, prose, text, th
from proxies import hosting, wait_for
from server.faults import stray
from server.upstream import server_sent, serving
from starlette.applications import Starlette
from starlette.routing import Mount

from token_budget_anthropic import BudgetManager
from token_budget_anthropic.proxy import BudgetProxy, incoming

HELLO = {"model": BINDING, "max_tokens": 100, "messages": [U("Hello.")]}
CHAT = HELLO | {"model": f"anthropic/{BINDING}"}
STREAM = {"stream": True}
KEY, OTHER_KEY = {"x-api-key": "key-1"}, {"x-api-key": "key-2"}
NAMED = {"token-budget-conversation": "chat"}


@pytest.fixture
def upstream():
    with serving() as upstream:
        yield upstream


@pytest.fixture
def proxy(upstream, monkeypatch):
    """Returns a function that starts a proxy, and returns a client of it."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ExitStack() as stack:

        def start(*arguments, wrap=lambda app: app, **options):
            url = stack.enter_context(
                hosting(wrap(BudgetProxy(*arguments, **{"upstream": upstream.url} | options)))
            )
            return stack.enter_context(httpx2.Client(base_url=url, headers=KEY, timeout=20))

        yield start


def long_chat(turns=20):
    pairs = ((A(prose(400, f"answer {n}")), U(f"Question {n}?")) for n in range(turns))
    return HELLO | {"messages": [U("Hello."), *(message for pair in pairs for message in pair)]}


def usage(client, headers=None, **names):
    return client.get("/token-budget/usage", params=names, headers=headers).json()


def error_of(response):
    return response.status_code, response.headers.get("token-budget-error")


def raw_request(client, method, target, headers=KEY):
    """Send a target as it is, which httpx would tidy."""
    connection = HTTPConnection("127.0.0.1", client.base_url.port, timeout=20)
    connection.request(method, target, headers=headers)
    status = connection.getresponse().status
    connection.close()
    return status


def connect(client, head):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), 20)
    connection.sendall(b"POST /v1/messages HTTP/1.1\r\nhost: proxy\r\nx-api-key: key-1\r\n" + head)
    return connection


# Fitting


@pytest.mark.parametrize("streams", [False, True])
def test_a_long_run_fits_is_cached_and_is_billed(proxy, upstream, streams):
    client = proxy(12_000)
    sdk = anthropic.Anthropic(base_url=client.base_url, api_key="key-1", max_retries=0, default_headers=NAMED)
    upstream.script = lambda _: [th(), text(prose(200, len(upstream.log)))]
    messages = []
    for turn in range(50):
        messages.append(U(f"Question {turn}?"))
        if streams:
            with sdk.messages.stream(**HELLO | {"messages": messages}) as stream:
                reply = stream.get_final_message()
        else:
            reply = sdk.messages.create(**HELLO | {"messages": messages})
        messages.append({"role": "assistant", "content": reply.content})
    total, read = map(sum, zip(*upstream.log, strict=True))
    assert (upstream.refusals, max(upstream.log)[0] <= 12_000, read / total > 0.85) == ([], True, True)
    billed = usage(client, account="chat")
    assert (billed["requests"], billed["cache_read_input_tokens"]) == (50, read)
    status = client.get("/token-budget/status?conversation=chat").json()
    assert status["removed"] and status["tokens_used"] <= status["max_tokens"] == 12_000


def test_a_refusal_is_mended_and_the_app_never_sees_it(proxy, upstream):
    upstream.faults.append(stray("text", "novel"))
    response = proxy().post("/v1/messages", json=HELLO | {"messages": [U(text("Hello.", novel=1))]})
    assert (response.status_code, len(upstream.refusals)) == (200, 1)


def test_half_an_emoji_is_mended_and_a_long_number_stays_whole(proxy, upstream):
    request = HELLO | {"messages": [U("Cut \ud83c")], "metadata": {"n": 10**30 + 1, "half": "\ud83c"}}
    client = proxy()
    client.post("/v1/messages", content=json.dumps(request))
    client.post("/v1/messages", json=HELLO | {"metadata": {"n": 10**30 + 1}})
    assert [body["metadata"]["n"] for body in upstream.received] == [10**30 + 1] * 2
    assert "ud83c" not in json.dumps(upstream.received[0]["messages"])


def test_any_text_arrives_as_it_was_sent(proxy, upstream):
    words = "潮汐 🌊 \\ud83c"
    proxy().post("/v1/messages", json=HELLO | {"messages": [U(words)]})
    assert upstream.received[0]["messages"] == [U(words)]


@pytest.mark.parametrize(
    "route", ["/v1/messages/", "//v1//messages", "/v1/%6Dessages", "/x/v1/messages?beta=true"]
)
def test_no_spelling_of_the_route_escapes_the_budget(proxy, upstream, route):
    client = proxy(3000)
    client.post(str(client.base_url).rstrip("/") + route, json=long_chat())
    [call] = upstream.calls
    assert (call.target, len(call.content) < len(json.dumps(long_chat())) / 2) == (route, True)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_zipped_request_is_fitted(proxy, upstream, encoding, compress):
    content = compress(json.dumps(long_chat()).encode())
    response = proxy(3000).post("/v1/messages", content=content, headers={"content-encoding": encoding})
    assert (response.status_code, upstream.log[0][0] <= 3000) == (200, True)
    assert "content-encoding" not in upstream.calls[0].headers


def test_a_zipped_reply_is_read_and_billed(proxy, upstream):
    reply = upstream.reply(HELLO, [text("Done.")])

    def respond(handler):
        content = gzip.compress(json.dumps(reply).encode())
        handler.start(200, {"content-encoding": "gzip", "content-length": len(content)})
        handler.wfile.write(content)

    upstream.respond, client = respond, proxy()
    assert client.post("/v1/messages", json=HELLO).json() == reply
    assert usage(client)["output_tokens"] == reply["usage"]["output_tokens"]


def test_it_can_be_mounted_and_its_upstream_can_have_a_path(proxy, upstream):
    client = proxy(
        3000, upstream=upstream.url + "/gate/", wrap=lambda app: Starlette(routes=[Mount("/a b", app)])
    )
    assert client.post("/a b/v1/messages?beta=true", json=long_chat()).is_success
    assert (upstream.calls[0].target, upstream.log[0][0] <= 3000) == ("/gate/v1/messages?beta=true", True)
    assert client.get("/a b/token-budget/usage").json()["requests"] == 1


def test_workers_on_one_store_share_cuts_and_accounts(proxy, upstream, tmp_path):
    workers = [proxy(6000, store=tmp_path / "budgets.db") for _ in "ab"]
    request = long_chat()
    for turn in range(4):
        reply = workers[turn % 2].post("/v1/messages", json=request).json()
        request["messages"] += [A(*reply["content"]), U("Go on.")]
    assert all(read / total > 0.9 for total, read in upstream.log[2:]), upstream.log
    assert [usage(worker)["requests"] for worker in workers] == [4, 4]


# Passing through


@pytest.mark.parametrize("route", ["/v1/messages", "/v1/messages/count_tokens", "/v1/files/a%2Fb"])
@pytest.mark.parametrize("status", [200, 429])
def test_the_query_status_and_headers_pass_through(proxy, upstream, route, status):
    upstream.respond = lambda handler: handler.send_json(
        status, {"a": 1}, {"request-id": "r", "retry-after": "7"}
    )
    headers = NAMED | {"anthropic-beta": "b", "connection": "x-hop", "x-hop": "1"}
    response = proxy().post(route + "?a=%20&a=2", json=HELLO, headers=headers)
    assert (error_of(response), response.json()) == ((status, None), {"a": 1})
    assert (response.headers["request-id"], response.headers["retry-after"]) == ("r", "7")
    [call] = upstream.calls
    assert (call.target, json.loads(call.content)) == (route + "?a=%20&a=2", HELLO)
    assert (call.headers["x-api-key"], call.headers["anthropic-beta"]) == ("key-1", "b")
    assert not call.headers.keys() & {"x-hop", *NAMED}


def test_other_routes_stream_their_bodies_whatever_their_size(proxy, upstream):
    client, content = proxy(max_body_bytes=100), bytes(range(256)) * 4000
    client.put("/v1/files", content=content)
    client.put("/v1/files", content=iter([content[:5], content[5:]]))
    client.get("/v1/models")
    assert [call.content for call in upstream.calls] == [content, content, b""]
    assert "transfer-encoding" not in upstream.calls[0].headers | upstream.calls[2].headers


# Streams


def held_after(count, upstream):
    """Stop a stream after some events, and ping until the proxy hangs up or `release` is set."""
    release, ended = threading.Event(), threading.Event()

    def damage(events):
        try:
            yield from events[:count]
            while not release.wait(0.01):
                yield {"type": "ping"}
            yield from events[count:]
        finally:
            ended.set()

    upstream.damage, upstream.script = damage, lambda _: [text(prose(1000))]
    return release, ended


def test_a_stream_passes_on_as_it_arrives_and_is_billed_before_it_ends(proxy, upstream):
    release, _ = held_after(5, upstream)
    client = proxy()
    with client.stream("POST", "/v1/messages", json=HELLO | STREAM) as response:
        for line in response.iter_lines():
            if "text_delta" in line:
                release.set()
            if line == 'data: {"type": "message_stop"}':
                billed = usage(client)
    assert billed == usage(client) and billed["requests"] == 1


def test_a_hang_up_ends_the_upstream_call_and_what_arrived_is_billed(proxy, upstream):
    _, ended = held_after(100, upstream)
    client = proxy()
    with client.stream("POST", "/v1/messages", json=HELLO | STREAM) as response:
        next(line for at, line in enumerate(response.iter_lines()) if at == 300)
    wait_for(lambda: ended.is_set() and usage(client)["requests"])
    assert usage(client)["input_tokens"] == upstream.log[0][0]
    assert 150 < usage(client)["output_tokens"] < 500


@pytest.mark.parametrize("route", ["/v1/messages", "/v1/other"])
def test_a_hang_up_before_any_answer_ends_the_upstream_call(proxy, upstream, route):
    seen = []
    upstream.respond = lambda handler: seen.append(handler.rfile.read(1))
    with pytest.raises(httpx2.ReadTimeout):
        proxy().post(route, json=HELLO, timeout=1)
    wait_for(lambda: seen == [b""])


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_that_breaks_off_is_an_error_and_is_billed(proxy, upstream, streams):
    def respond(handler):
        kind = "text/event-stream" if streams else "application/json"
        handler.start(200, {"content-type": kind, "content-length": 1000})
        handler.wfile.write(server_sent({"type": "ping"}))
        handler.close_connection = True

    upstream.respond, client = respond, proxy()
    if streams:
        with pytest.raises(httpx2.RemoteProtocolError):
            client.post("/v1/messages", json=HELLO | STREAM)
    else:
        assert error_of(client.post("/v1/messages", json=HELLO)) == (502, "upstream_failed")
    assert usage(client)["input_tokens"] > 0


# OpenAI's format


def chunks_of(response):
    return [line.removeprefix("data: ") for line in response.text.split("\n\n") if line]


@pytest.mark.parametrize("options", [{}, {"stream_options": {"include_usage": True}}])
def test_a_chat_stream_is_billed_exactly_and_the_app_gets_only_what_it_asked_for(proxy, upstream, options):
    def damage(events):
        """OpenAI adds a null `usage` to each chunk when it is asked for usage."""
        return [{"usage": None} | event if "usage" in events[-1] else event for event in events]

    upstream.damage, client = damage, proxy(3000)
    response = client.post(
        "/v1/chat/completions", json=long_chat() | {"model": CHAT["model"]} | STREAM | options
    )
    *chunks, done = chunks_of(response)
    assert done == "[DONE]" and {"usage" in json.loads(chunk) for chunk in chunks} == {bool(options)}
    assert (
        "".join(c["delta"].get("content", "") for chunk in chunks for c in json.loads(chunk)["choices"])
        == "Done."
    )
    billed = usage(client)
    assert billed["input_tokens"] + billed["cache_creation_input_tokens"] == upstream.log[0][0] <= 3000


def test_usage_that_a_gateway_always_reports_reaches_the_app(proxy, upstream):
    choices = [{"index": 0, "delta": {"content": ""}}]
    upstream.damage = lambda events: [*events[:-1], events[-1] | {"choices": choices}]
    assert "usage" in chunks_of(proxy().post("/chat/completions", json=CHAT | STREAM))[-2]


def test_a_server_that_does_not_know_stream_options_still_streams(proxy, upstream):
    def respond(handler):
        body = json.loads(handler.content)
        if "stream_options" in body:
            return handler.send_json(422, {"detail": "stream_options: Extra inputs are not permitted"})
        return handler.complete(upstream, body)

    upstream.respond, client = respond, proxy()
    assert chunks_of(client.post("/chat/completions", json=CHAT | STREAM))[-1] == "[DONE]"
    assert usage(client)["output_tokens"] > 0


# Errors


def test_a_spent_cap_is_not_retried_and_has_each_apis_shape(proxy, upstream):
    client = proxy(max_cost=1e-9)
    sdk = anthropic.Anthropic(base_url=client.base_url, api_key="key-1")
    sdk.messages.create(**HELLO)
    with pytest.raises(anthropic.APIStatusError, match="this credential has cost") as raised:
        sdk.messages.create(**HELLO)
    assert (raised.value.status_code, raised.value.body["error"]["type"]) == (402, "billing_error")
    assert raised.value.request.headers["x-stainless-retry-count"] == "0"
    assert client.post("/v1/chat/completions", json=CHAT).json()["error"]["code"] == "cost_exceeded"
    assert len(upstream.calls) == 1


def test_a_request_that_cannot_fit_is_a_400(proxy, upstream):
    response = proxy(1000).post("/v1/messages", json=HELLO | {"system": prose(5000)})
    assert (error_of(response), upstream.calls) == ((400, "budget_exceeded"), [])
    assert response.json()["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("route", ["/v1/messages", "/v1/other"])
def test_a_dead_upstream_is_a_502_that_names_it(proxy, route):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        response = proxy(upstream=url).post(route, json=HELLO)
    assert error_of(response) == (502, "upstream_failed") and url in response.json()["error"]["message"]


def test_a_body_that_cannot_be_read_is_refused(proxy, upstream):
    client = proxy()
    for content in (b"", b"{", b"[]", b'{"a": "\xff"}', b"[" * 100_000):
        assert error_of(client.post("/v1/messages", content=content)) == (400, "invalid_body")
    for encoding, status in (("gzip", 400), ("br", 415)):
        assert (
            client.post("/v1/messages", json=HELLO, headers={"content-encoding": encoding}).status_code
            == status
        )
    assert upstream.calls == []


def test_an_unforeseen_failure_quotes_nothing(proxy, caplog):
    def tokenizer(words):
        raise KeyError(words)

    response = proxy(tokenizer=tokenizer).post("/v1/messages", json=HELLO)
    assert error_of(response) == (500, "internal_error")
    assert "KeyError" in caplog.text and "Hello" not in caplog.text + response.text


# Names and credentials


def test_nothing_crosses_from_one_credential_to_another(proxy, upstream):
    client = proxy(3000, max_cost=1e-9)
    client.post("/v1/messages", json=long_chat(), headers=NAMED)
    assert usage(client, OTHER_KEY, account="chat")["requests"] == 0
    assert client.get("/token-budget/status", headers=NAMED | OTHER_KEY).status_code == 404
    client.post("/token-budget/forget?conversation=chat&account=chat", headers=OTHER_KEY)
    assert client.get("/token-budget/status", headers=NAMED).json()["removed"]
    assert client.post("/v1/messages", json=HELLO, headers=NAMED).status_code == 402
    assert client.post("/v1/messages", json=HELLO, headers=NAMED | OTHER_KEY).status_code == 200


def test_a_credential_is_the_same_in_any_header(proxy):
    client = proxy()
    client.post("/v1/messages", json=HELLO)
    del client.headers["x-api-key"]
    for headers in ({"authorization": "Bearer key-1"}, {"api-key": "key-1"}, {"x-litellm-api-key": "key-1"}):
        assert usage(client, headers)["requests"] == 1
    assert usage(client)["requests"] == usage(client, KEY | {"cf-aig-authorization": "2"})["requests"] == 0


def test_shared_ignores_credentials(proxy):
    client = proxy(shared=True)
    client.post("/v1/messages", json=HELLO)
    assert usage(client, OTHER_KEY)["requests"] == 1


def test_an_account_is_stored_under_a_fixed_hash_and_no_key_is_kept(proxy, tmp_path):
    store, log = {}, tmp_path / "log.jsonl"
    proxy(store=store, log=log).post("/v1/messages?key=key-1", json=HELLO, headers=NAMED)
    assert "token-budget:account:a48cbde2a3db70a1bc7db059356cbc4b/chat" in store
    assert "key-1" not in str(store) + log.read_text()


def test_forget_keeps_spending_unless_the_query_names_the_account(proxy):
    client = proxy()
    client.headers.update({b"token-budget-conversation": "潮".encode(), b"token-budget-account": b"ada/1"})
    client.post("/v1/messages", json=HELLO)
    assert client.get("/token-budget/status", params={"conversation": "潮"}).is_success
    client.post("/token-budget/forget")
    assert (client.get("/token-budget/status").status_code, usage(client)["requests"]) == (404, 1)
    client.post("/token-budget/forget?account=ada/1")
    assert usage(client)["requests"] == 0


def test_our_own_routes_never_reach_the_upstream(proxy, upstream):
    client = proxy()
    routes = {
        "health": 200,
        "": 404,
        "other": 404,
        "forget?account=a": 405,
        "status": 400,
        "usage?acount=a": 400,
    }
    assert {route: client.get(f"/token-budget/{route}").status_code for route in routes} == routes
    assert (client.post("/token-budget/forget").status_code, upstream.calls) == (400, [])


def test_one_callers_cookie_is_not_sent_for_another(proxy, upstream):
    upstream.respond = lambda handler: handler.send_json(200, {}, {"set-cookie": "session=1"})
    client = proxy()
    assert client.get("/v1/models").cookies["session"] == "1"
    raw_request(client, "GET", "/v1/models", OTHER_KEY)
    assert "cookie" not in upstream.calls[1].headers


# Guards


def test_only_the_upstream_is_called(proxy, upstream):
    with serving() as other:
        client, host = proxy(upstream=upstream.url + "/gate"), other.url.removeprefix("http://")
        for target in (f"@{host}/x", "/../x", "/a/%2e%2e/%2E%2E/x", "/..%2fx"):
            assert raw_request(client, "GET", target) == 400
        assert (
            raw_request(client, "GET", f"//{host}/x")
            == raw_request(client, "GET", "/x", {"host": host})
            == 200
        )
        assert [call.target for call in upstream.calls] == [f"/gate//{host}/x", "/gate/x"]
        assert {f"http://{call.headers['host']}" for call in upstream.calls} == {upstream.url}
        raw_request(
            client, "GET", f"{other.url}/x"
        )  # it is refused, unless the server gives us only its path

        upstream.respond = lambda handler: handler.send_json(307, {}, {"location": other.url})
        for route in ("/v1/messages", "/x"):
            assert client.post(route, json=HELLO).headers["location"] == other.url
        assert other.calls == []


def test_a_body_past_the_limit_is_refused_before_it_has_all_come(proxy, upstream):
    client = proxy(max_body_bytes=10_000)
    chunked = b"transfer-encoding: chunked\r\n\r\nffffff\r\n" + b" " * 10_001
    for head in (b"content-length: 10001\r\n\r\n", chunked):
        with connect(client, head) as connection:
            assert connection.recv(12) == b"HTTP/1.1 413"
    zipped = gzip.compress(b" " * 1_000_000)
    response = client.post("/v1/messages", content=zipped, headers={"content-encoding": "gzip"})
    assert (response.json()["error"]["type"], upstream.calls) == ("request_too_large", [])


def test_a_small_body_of_very_many_values_is_refused_unparsed(proxy, upstream):
    content = b'{"messages": [' + b"[]," * 2_000_001
    assert error_of(proxy().post("/v1/messages", content=content)) == (413, "body_too_large")


def test_a_silent_client_stalls_nobody_and_is_dropped(proxy, monkeypatch):
    monkeypatch.setattr(incoming, "_LONGEST_PAUSE", 1)
    client = proxy()
    with connect(client, b"content-length: 100\r\n\r\n{") as silent:
        assert client.post("/v1/messages", json=HELLO).is_success
        assert silent.recv(12) == b"HTTP/1.1 408"


def test_a_request_that_is_slow_to_fit_stalls_nobody(proxy):
    began, release = threading.Event(), threading.Event()

    def tokenizer(words):
        if "slow" in words:
            began.set()
            assert release.wait(20)
        return len(words)

    client = proxy(tokenizer=tokenizer)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(client.post, "/v1/messages", json=HELLO | {"messages": [U("slow")]})
        assert began.wait(20) and client.post("/v1/messages", json=HELLO).is_success
        release.set()
        assert slow.result().is_success


def test_a_manager_on_the_same_store_finds_a_shared_account_under_its_documented_name(proxy, tmp_path):
    store = tmp_path / "budgets.db"
    proxy(shared=True, store=store).post("/v1/messages", json=HELLO, headers={"token-budget-account": "ada"})
    manager = BudgetManager(store=store)
    assert (manager.usage("shared/ada").requests, manager.usage("ada").requests) == (1, 0)
