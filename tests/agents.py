"""An agent that keeps its own list, and ways of asking through a real client."""

import asyncio

from build import BINDING, A, U, prose, res, text, th, use
from clients import Api

TOOLS = [{"name": "read", "description": prose(600), "input_schema": {"type": "object"}}]


def create(client, **request):
    return client.messages.create(**request)


def stream(client, **request):
    with client.beta.messages.stream(**request) as events:
        return events.get_final_message()


def unread(client, **request):
    with client.messages.with_streaming_response.create(**request) as response:
        return response.parse()


def async_create(client, **request):
    return asyncio.run(client.beta.messages.create(**request))


def async_stream(client, **request):
    async def run():
        async with client.messages.stream(**request) as events:
            return await events.get_final_message()

    return asyncio.run(run())


def working(window=200_000):
    api = Api(window, bytes_per_token=2.0)
    api.script = lambda _: [th(), text(f"Step {len(api.log)}."), use(f"t{len(api.log)}")]
    return api


class Agent:
    def __init__(self, task="Port the parser.", size=600):
        self.messages, self.system, self.size, self.tag = [U(task)], "It is Monday. " + prose(600), size, ""

    def ask(self, client, how=create):
        options = {"model": BINDING, "max_tokens": 2000, "tools": TOOLS, "system": self.system}
        return how(client, **options, messages=self.messages)

    def turn(self, client, how=create):
        reply = self.ask(client, how)
        calls = [block.id for block in reply.content if block.type == "tool_use"]
        self.messages += [A(*reply.content), U(*(res(id, prose(self.size, self.tag or id)) for id in calls))]


def cache_share(api):
    total, read = map(sum, zip(*api.log, strict=True))
    return read / total
