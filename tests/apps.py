"""Two small apps that talk to the stand-in server, and retry as the docs say."""

import json

from build import NON_BINDING, A, text
from server import Refused, Server

from token_budget_anthropic import (
    TokenBudget,
    from_anthropic_error,
    from_anthropic_response,
    to_anthropic_messages,
)


def link(url):
    return {"type": "image", "source": {"type": "url", "url": url}}


class Chat:
    """An app whose budget holds the conversation."""

    def __init__(self, model=NON_BINDING, window=200_000, saved=True):
        self.saved = saved  # whether the budget is saved and loaded before each request
        self.server, self.options = Server(), {"model": model, "max_tokens": 100}
        self.budget, self.sent = TokenBudget(window, 100, model=model), None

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
            self.sent = self.request()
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
