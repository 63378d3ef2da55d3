"""Agents that keep their own list and ask through the real `boto3` and `openai` clients."""

import json
import os

import pytest
from build import BINDING, prose, text, th, use
from server.gateway import serving

from token_budget_anthropic import RECALL_TOOL, recall

BEDROCK_MODEL = f"us.anthropic.{BINDING}"
SYSTEM = "You are porting a parser. " + prose(600)
TOOLS = [{"name": "read", "description": prose(600), "input_schema": {"type": "object"}}, RECALL_TOOL]


@pytest.fixture
def gateway(monkeypatch):
    """Serves the other formats on a loopback port, and keeps boto3 from looking anywhere else."""
    with serving() as gateway:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": gateway.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "unused",
            "AWS_SECRET_ACCESS_KEY": "unused",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_MAX_ATTEMPTS": "1",
            "NO_PROXY": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        yield gateway


def boto3_client(gateway, service="bedrock-runtime"):
    import boto3

    keys = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
    return boto3.client(service, region_name="us-east-1", endpoint_url=gateway.url, **keys)


def keep_working(gateway):
    """Have the model think and make one to three calls in each reply, and write a summary when asked."""

    def script(request):
        turn = len(gateway.log)
        if is_summary_request(request):
            return [th(), text(f"The work had reached turn {turn}.")]
        calls = [use(f"t{turn}_{n}", input={"path": f"{turn}_{n}.py"}) for n in range(1 + turn % 3)]
        return [th(), *[text(f"Step {turn}.")] * (turn % 2), *calls]

    gateway.script = script


def is_summary_request(request):
    return "This is an automatic request" in json.dumps(request["messages"][-1])


class Agent:
    """A subclass speaks one format. `results` holds what particular files say."""

    def __init__(self, client, streams=False, size=300):
        self.client, self.streams, self.size, self.results = client, streams, size, {}
        self.messages, self.options = self.opening("Port the parser."), {}
        self.vendor, self.model, self.thinking = "anthropic", BINDING, {"type": "adaptive"}

    def run(self, turns):
        for _ in range(turns):
            self.turn()

    def result_of(self, name, arguments):
        if name == "recall":
            return recall(**arguments)
        return self.results.get(arguments["path"], "") + prose(self.size, arguments["path"])


class ConverseAgent(Agent):
    def opening(self, task):
        return [{"role": "user", "content": [{"text": task}]}]

    def request(self):
        specs = [
            {"name": t["name"], "description": t["description"], "inputSchema": {"json": t["input_schema"]}}
            for t in TOOLS
        ]
        return {
            "modelId": f"us.{self.vendor}.{self.model}",
            "system": [{"text": SYSTEM}],
            "messages": self.messages,
            "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]},
            "inferenceConfig": {"maxTokens": 2000},
            "additionalModelRequestFields": {"thinking": self.thinking} if self.thinking else {},
            **self.options,
        }

    def turn(self):
        if self.streams:
            parts = join_converse_stream(self.client.converse_stream(**self.request())["stream"])
        else:
            parts = self.client.converse(**self.request())["output"]["message"]["content"]
        results = [
            {
                "toolUseId": call["toolUseId"],
                "content": [{"text": self.result_of(call["name"], call["input"])}],
            }
            for call in (part["toolUse"] for part in parts if "toolUse" in part)
        ]
        answer = [{"toolResult": result} for result in results] or [{"text": "Go on."}]
        self.messages += [{"role": "assistant", "content": parts}, {"role": "user", "content": answer}]


def join_converse_stream(events):
    parts = {}
    for event in events:
        match event:
            case {"contentBlockStart": {"contentBlockIndex": at, "start": {"toolUse": call}}}:
                parts[at] = {"toolUse": {**call, "input": ""}}
            case {"contentBlockDelta": {"contentBlockIndex": at, "delta": {"toolUse": {"input": piece}}}}:
                parts[at]["toolUse"]["input"] += piece
            case {"contentBlockDelta": {"contentBlockIndex": at, "delta": {"text": piece}}}:
                parts.setdefault(at, {"text": ""})["text"] += piece
            case {"contentBlockDelta": {"contentBlockIndex": at, "delta": {"reasoningContent": piece}}}:
                thought = parts.setdefault(at, {"reasoningContent": {"reasoningText": {}}})
                thought["reasoningContent"]["reasoningText"] |= piece
            case {"contentBlockStop": {"contentBlockIndex": at}} if "toolUse" in parts[at]:
                parts[at]["toolUse"]["input"] = json.loads(parts[at]["toolUse"]["input"])
    return list(parts.values())


class ChatAgent(Agent):
    def opening(self, task):
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]

    def request(self):
        functions = [
            {"name": t["name"], "description": t["description"], "parameters": t["input_schema"]}
            for t in TOOLS
        ]
        return {
            "model": f"{self.vendor}/{self.model}",
            "messages": self.messages,
            "tools": [{"type": "function", "function": function} for function in functions],
            "max_completion_tokens": 2000,
            "extra_body": {"thinking": self.thinking} if self.thinking else {},
            **self.options,
        }

    def turn(self):
        create = self.client.chat.completions.create
        if self.streams:
            message = join_chat_stream(create(**self.request(), stream=True))
        else:
            message = create(**self.request()).choices[0].message.to_dict()
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": self.run_call(call["function"])}
            for call in message.get("tool_calls", ())
        ]
        self.messages += [message, *(results or [{"role": "user", "content": "Go on."}])]

    def run_call(self, function):
        return self.result_of(function["name"], json.loads(function["arguments"]))


def join_chat_stream(chunks):
    message = {"role": "assistant", "content": ""}
    for delta in (chunk.choices[0].delta.to_dict() for chunk in chunks if chunk.choices):
        message["content"] += delta.get("content") or ""
        for field in ("reasoning_details", "thinking_blocks"):
            for piece in delta.get(field, ()):  # the stand-in sends a thought's text, and then its signature
                if piece.get("signature"):
                    message[field][-1]["signature"] = piece["signature"]
                else:
                    message.setdefault(field, []).append(piece)
        for piece in delta.get("tool_calls", ()):
            at = piece.pop("index")
            if "id" in piece:
                message.setdefault("tool_calls", []).append(piece)
            else:
                message["tool_calls"][at]["function"]["arguments"] += piece["function"]["arguments"]
    return message
