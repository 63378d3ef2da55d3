"""Logs of scripted runs, made through the real SDK and the test server."""

import json

import anthropic
import httpx2
from build import BINDING, A, U, prose, res, text, use
from server import Refused, Server, events_of

SYSTEM = prose(1500, "the rules")
MARKER = {"type": "ephemeral"}
START = 1798891200
TOOLS = [
    {"name": name, "description": name, "input_schema": {"type": "object"}} for name in ("read", "write")
]


class Recorder:
    """Serves the SDK in this process, and logs each exchange."""

    def __init__(self, middleware=(), **options):
        self.server, self.log, self.script = Server(**options), [], None
        transport = httpx2.Client(transport=httpx2.MockTransport(self._answer))
        self.client = anthropic.Anthropic(
            api_key="unused", http_client=transport, middleware=middleware, max_retries=0
        )

    def _answer(self, asked):
        self.server.now += 1
        entry = {"time": START + self.server.now, "request": json.loads(asked.content)}
        self.log.append(entry)
        try:
            reply = self.server.reply(entry["request"], self.script)
        except Refused as refusal:
            entry |= {"status": refusal.status_code, "response": refusal.body}
            return httpx2.Response(refusal.status_code, json=refusal.body)
        if not entry["request"].get("stream"):
            entry |= {"status": 200, "response": reply}
            return httpx2.Response(200, json=reply)
        entry["sse"] = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events_of(reply))
        return httpx2.Response(200, text=entry["sse"], headers={"content-type": "text/event-stream"})

    def send(self, request, content, stream=False):
        """Return the reply's blocks, or None if the request is refused."""
        self.script = content
        try:
            if not stream:
                return self.client.messages.create(**request).to_dict()["content"]
            with self.client.messages.stream(**request) as events:
                return events.get_final_message().to_dict()["content"]
        except anthropic.BadRequestError:
            return None

    def text(self):
        return "".join(json.dumps(entry) + "\n" for entry in self.log)


def agent(recorder, change=None, name="a", turns=8, thinking=(), size=300, task=None, stream=False):
    """Run a healthy agent, a turn at each step. `change` may spoil a turn's request, or the history."""
    history = [U(task or f"Do task {name}.")]
    for turn in range(turns):
        request = {"model": BINDING, "max_tokens": 100, "system": SYSTEM, "tools": TOOLS, "messages": history}
        request["cache_control"] = MARKER
        if change:
            request = {k: v for k, v in (request | (change(turn, history) or {})).items() if v is not None}
        id = f"{name}{turn}"
        if content := recorder.send(request, [*thinking, text("Reading."), use(id)], stream):
            history += [A(*content), U(res(id, prose(size, id)))]
        yield


def run(*changes, window=200_000, **options):
    """Return the recorder of one agent for each change, taking turns."""
    recorder = Recorder(window=window)
    agents = [
        agent(recorder, change and change(recorder), name, **options)
        for name, change in zip("abcdef", changes or [None], strict=False)
    ]
    for _ in zip(*agents, strict=True):
        pass
    return recorder
