"""The way to a real server: a loopback relay that holds the key, records each exchange and caps the cost.

Only the relay knows the URL and the key, so no test can spend money around it.
"""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx2

from token_budget_anthropic import load_specs
from token_budget_anthropic.counting.prices import find_rates

ALIAS = "live-deployment"  # the relay puts the model's id in its place, as a gateway would
ASSUMED_PRICES = (10, 50)  # dollars for a million tokens in and out, where the price list lacks the model
CACHE_WRITE, CACHE_READ = 1.25, 0.1  # times the price of input
FEWEST_BYTES_PER_TOKEN = 1.5  # of the suite's own requests
HIDDEN_TOKENS = 1000  # at most, for the prompt that a server adds to the tools
FORWARDED_HEADERS = ("content-type", "anthropic-version", "anthropic-beta")


class Exchange(NamedTuple):
    request: dict
    status: int
    answer: str  # the body, or the whole stream

    def figure(self, *names):
        """Return the largest value that the answer gives for a field of `usage`."""
        return max(map(int, re.findall(rf'"(?:{"|".join(names)})": ?(\d+)', self.answer)), default=0)

    @property
    def cached_tokens(self):
        return self.figure("cache_read_input_tokens", "cached_tokens")

    @property
    def input_tokens(self):
        uncached = self.figure("input_tokens") + self.figure("cache_creation_input_tokens")
        return self.figure("prompt_tokens") or uncached + self.cached_tokens

    @property
    def output_tokens(self):
        return self.figure("output_tokens", "completion_tokens")


class LiveServer:
    def __init__(self, url, model, key, max_cost):
        self.model, self.facts, self.max_cost = model, load_specs().model(model, None, "anthropic"), max_cost
        self.url = None  # the relay's
        self.spent, self.has_met_cap = 0.0, False
        self.exchanges = []
        self.thinking_options = None  # found once, since asking is costly; empty if it cannot think
        rates = find_rates(model)
        self._prices = (rates.input, rates.output) if rates else ASSUMED_PRICES
        credentials = {"x-api-key": key, "authorization": f"Bearer {key}"}
        self._credentials = credentials if key else {}
        self._http = httpx2.Client(base_url=url.rstrip("/").removesuffix("/v1"), timeout=600)

    @property
    def accepted(self):
        return [exchange for exchange in self.exchanges if exchange.status == 200]

    @property
    def refusals(self):
        """Rate limits and overloads are left out, since the clients retry those."""
        refused = [e for e in self.exchanges if e.status not in (200, 429, 503, 529)]
        return [f"{exchange.status} {exchange.answer}" for exchange in refused]

    def send(self, path, headers, request):
        """Return the server's response, unless the request could take the cost past the cap."""
        request["model"] = self.model
        content = json.dumps(request).encode()
        most = self._cost(len(content) / FEWEST_BYTES_PER_TOKEN + HIDDEN_TOKENS, 0, request["max_tokens"])
        if self.spent + most > self.max_cost and not self._is_over_window(content):
            self.has_met_cap = True
            return httpx2.Response(402, json={"error": {"message": "the live suite's cost cap"}})
        credential = "x-api-key" if path.startswith("/v1/messages") else "authorization"
        headers |= {name: value for name, value in self._credentials.items() if name == credential}
        self.spent += most  # it stands if no answer comes, or the answer has no usage
        response = self._http.post(path, headers=headers, content=content)
        self.exchanges.append(exchange := Exchange(request, response.status_code, response.text))
        if exchange.input_tokens or not response.is_success:
            cached = exchange.cached_tokens
            self.spent += self._cost(exchange.input_tokens - cached, cached, exchange.output_tokens) - most
        return response

    def _is_over_window(self, content):
        """Claude refuses such a request, which costs nothing. No token spans a space between two words."""
        return bool(self.facts.name) and len(content.split()) > self.facts.window

    def _cost(self, uncached, cached, output):
        input_price, output_price = self._prices
        return ((uncached * CACHE_WRITE + cached * CACHE_READ) * input_price + output * output_price) / 1e6


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name: self.headers[name] for name in FORWARDED_HEADERS if name in self.headers}
        try:
            response = self.server.live.send(self.path, headers, request)
        except httpx2.TransportError as error:
            response = httpx2.Response(502, json={"error": {"message": f"no answer: {type(error).__name__}"}})
        self.send_response(response.status_code)
        self.send_header("content-type", response.headers.get("content-type", "application/json"))
        self.send_header("content-length", len(response.content))
        self.end_headers()
        self.wfile.write(response.content)

    def log_message(self, *_):
        pass


@contextmanager
def relaying(live):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as http:
        http.live, live.url = live, f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield live
        finally:
            http.shutdown()
