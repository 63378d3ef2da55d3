"""A small agent for a real model, in each format. It goes on whether or not the model calls its tool."""

import json

TASK = "Read the files 1.txt, 2.txt and so on with the tool, one in each reply, until I say stop."
DESCRIPTION = "Return the text of a file."
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
FIRST_CALL = {"path": "0.txt"}  # a small model needs an example
PLACES = ("harbour", "market", "orchard", "library", "station", "bridge", "mill")
GOODS = ("timber", "apples", "letters", "copper", "wool")


def sentences(tokens, start=0):
    """Return about this many tokens of plain English."""
    return " ".join(
        f"On day {n % 90 + 1} the keeper of the {PLACES[n % 7]} sent a cart of {GOODS[n % 5]} to town."
        for n in range(start, start + tokens // 21 + 1)
    )


class Agent:
    """`size` is the tokens that each turn adds. `options` go into each request."""

    def __init__(self, client, model, size, streams=False, system="You keep a town's records.", **options):
        self.client, self.size, self.streams, self.system = client, size, streams, system
        self.options = {"model": model, "max_tokens": 100, **options}
        self.messages = [{"role": "user", "content": TASK}]
        if "thinking" not in options:  # a model that thinks must write all of its calls itself
            self.add_call("call_0", sentences(20))

    def run(self, turns):
        for _ in range(turns):
            reply, ids = self.ask()
            turn = len(self.messages)
            results = {id: sentences(self.size // len(ids), turn + at) for at, id in enumerate(ids)}
            nudge = {"role": "user", "content": f"{sentences(self.size, turn)}\nRead the next file."}
            self.messages += [reply, *(self.answers(results) if ids else [nudge])]

    def add_paste(self, text):
        roles, contents = ("assistant", "user") * 2, ("What else?", text, "Noted.", "Read the next file.")
        self.messages += [{"role": r, "content": c} for r, c in zip(roles, contents, strict=True)]

    def add_call(self, id, result):
        self.messages += [self.call(id), *self.answers({id: result})]


class MessagesAgent(Agent):
    def request(self):
        tools = [{"name": "read_file", "description": DESCRIPTION, "input_schema": SCHEMA}]
        return {"system": self.system, "tools": tools, "messages": self.messages, **self.options}

    def ask(self):
        if self.streams:
            with self.client.messages.stream(**self.request()) as stream:
                content = stream.get_final_message().content
        else:
            content = self.client.messages.create(**self.request()).content
        ids = [block.id for block in content if block.type == "tool_use"]
        return {"role": "assistant", "content": content or "Done."}, ids

    def call(self, id):
        call = {"type": "tool_use", "id": id, "name": "read_file", "input": FIRST_CALL}
        return {"role": "assistant", "content": [call]}

    def answers(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results.items()]
        return [{"role": "user", "content": blocks}]


class ChatAgent(Agent):
    def request(self):
        function = {"name": "read_file", "description": DESCRIPTION, "parameters": SCHEMA}
        messages = [{"role": "system", "content": self.system}, *self.messages]
        return {"tools": [{"type": "function", "function": function}], "messages": messages, **self.options}

    def ask(self):
        if self.streams:
            with self.client.chat.completions.stream(**self.request()) as stream:
                message = stream.until_done().current_completion_snapshot.choices[0].message
        else:
            message = self.client.chat.completions.create(**self.request()).choices[0].message
        calls = [
            _call(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()
        ]
        reply = {"role": "assistant", "content": message.content or (None if calls else "Done.")}
        return reply | ({"tool_calls": calls} if calls else {}), [call["id"] for call in calls]

    def call(self, id):
        calls = [_call(id, "read_file", json.dumps(FIRST_CALL))]
        return {"role": "assistant", "content": None, "tool_calls": calls}

    def answers(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results.items()]


def _call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
