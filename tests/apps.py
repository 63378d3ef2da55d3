"""Small apps that talk to the stand-in server, and retry as the docs say."""

import json
from functools import partial

import anthropic
from build import NON_BINDING, A, text
from clients import Api
from server import Refused, Server

from token_budget_anthropic import (
    TokenBudget,
    from_anthropic_error,
    from_anthropic_response,
    to_anthropic_messages,
)
from token_budget_anthropic.middleware import BudgetMiddleware


def link(url):
    return {"type": "image", "source": {"type": "url", "url": url}}


class Chat:
    """An app whose budget holds the conversation."""

    def __init__(self, model=NON_BINDING, window=200_000, saved=True, server=None, **options):
        self.saved = saved  # whether the budget is saved and loaded before each request
        self.server, self.options = server or Server(), {"model": model, "max_tokens": 100}
        self.budget, self.sent = TokenBudget(window, 100, model=model, **options), None
        self.events = []

    def add(self, *messages):
        for message in messages:
            self.budget.add_message(**message)

    def request(self):
        return {**self.options, **to_anthropic_messages(self.budget.get_context())}

    def ask(self, *content):
        """Send, and retry as the docs say. Return how many refusals that took."""
        before = len(self.server.refusals)
        while True:
            if self.saved:
                self.budget = TokenBudget.deserialize(json.loads(json.dumps(self.budget.serialize())))
            stop = self.budget.on("warning", self.events.append)
            self.sent = self.request()
            stop()
            try:
                reply = self.server.reply(self.sent, content or [text("Done.")])
                break
            except Refused as refusal:
                if not from_anthropic_error(refusal, self.budget):
                    raise
        from_anthropic_response(reply, self.budget)
        self.store(reply)
        return len(self.server.refusals) - before

    def store(self, reply):
        pass

    def shows(self, words):
        return words in json.dumps(self.sent)


class OwnList(Chat):
    """An app that keeps its own list, faults and all."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.messages = []

    def add(self, *messages):
        self.messages += messages

    def request(self):
        return self.budget.fit({**self.options, "messages": self.messages})

    def store(self, reply):
        self.add(A(*reply["content"]))


class SdkApp:
    """An app with the middleware. `workers` is "one", "stored", or "fresh" for a new one at each request."""

    def __init__(self, model=NON_BINDING, window=None, workers="one", server=None, **options):
        self.server, self.messages, self.events = server or Api(), [], []
        self.options, self.workers = {"model": model, "max_tokens": 100}, workers
        store = None if workers == "one" else {}
        self.middleware = partial(
            BudgetMiddleware, window, store=store, on_event=self.events.append, **options
        )
        self.client = self.server.client(self.middleware())

    def add(self, *messages):
        self.messages += messages

    def ask(self, *content):
        """Return how many refusals the reply took. An error is raised as the server's own."""
        if self.workers == "fresh":
            self.client = self.server.client(self.middleware())
        before, self.server.script = len(self.server.refusals), lambda _: content or [text("Done.")]
        try:
            reply = self.client.messages.create(**self.options, messages=self.messages)
        except anthropic.APIStatusError as error:
            raise Refused(error.body["error"]["message"], error.status_code) from None
        self.add(A(*[block.to_dict() for block in reply.content]))
        return len(self.server.refusals) - before

    @property
    def sent(self):
        return self.server.requests[-1]

    def shows(self, words):
        return words in json.dumps(self.sent)
