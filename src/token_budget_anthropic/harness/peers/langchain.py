"""LangChain as an adapter."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

from ...core.values import Json
from ..adapters import Adapter
from .common import CUT_TO, MODEL, split_kept, system_of, thinking_of


class LangChain(Adapter):
    name = "LangChain"
    note = (
        "Messages are built by hand, and the task and the pins are kept by hand. Over budget, trim_messages "
        "trims to 60%; ClearToolUsesEdit clears a new result that cannot fit. It is given drop_block for "
        "stale thinking. It counts 3.3 characters a token, its own figure for Claude; online, it can ask "
        "the API instead."
    )
    modules = ("langchain", "langchain_anthropic")

    def __init__(self) -> None:
        from langchain.agents.middleware import ClearToolUsesEdit
        from langchain_anthropic import chat_models
        from langchain_core import messages
        from langchain_core.messages.utils import count_tokens_approximately

        self.version = f"{version('langchain')}, anthropic {version('langchain-anthropic')}"
        self._lib, self._models, self._clear = messages, chat_models, ClearToolUsesEdit(trigger=0, keep=0)
        self.tokens = partial(count_tokens_approximately, chars_per_token=3.3, tokens_per_image=1600)

    def build(self, messages: Sequence[Json]) -> list[Any]:
        """Convert messages to LangChain's, with each tool result as a message of its own.

        `convert_to_messages` would leave results inside human messages, where trimming splits them off.
        """
        lib, built = self._lib, []
        for message in messages:
            role, content = message["role"], message.get("content", [])
            if role == "system":
                built.append(lib.SystemMessage(content))
            elif isinstance(content, str):
                built.append((lib.AIMessage if role == "assistant" else lib.HumanMessage)(content))
            elif role == "assistant":
                uses = [block for block in content if block["type"] == "tool_use"]
                calls = [{"id": use["id"], "name": use["name"], "args": use["input"]} for use in uses]
                built.append(lib.AIMessage(content, tool_calls=calls))
            else:
                built += [self._result(block) for block in content if block["type"] == "tool_result"]
                if rest := [block for block in content if block["type"] != "tool_result"]:
                    built.append(lib.HumanMessage(rest))
        return built

    def _result(self, block: Json) -> Any:
        """Return a tool result as a ToolMessage: the whole block, or only its text if it has no more."""
        plain = type(block.get("content")) is str and block.keys() <= {"type", "tool_use_id", "content"}
        content = block["content"] if plain else [{"content": "", **block}]
        return self._lib.ToolMessage(content, tool_call_id=block["tool_use_id"])

    def trim(self, kept: list[Any], rest: list[Any], max_tokens: int) -> list[Any]:
        room = max_tokens - self.tokens(kept)
        options = {"strategy": "last", "start_on": ("human", "ai"), "token_counter": self.tokens}
        return [*kept, *self._lib.trim_messages(rest, max_tokens=room, **options)]

    def request(self, built: list[Any]) -> Json:
        system, messages = self._models._format_messages(
            built, model=MODEL, mid_conversation_system_messages=True
        )
        return {"messages": messages} if system is None else {"system": system, "messages": messages}

    def round_trip(self, request: Json) -> Json:
        return self.request(self.build(system_of(request) + request["messages"]))

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        kept, rest = map(self.build, split_kept(request, pinned))
        room = max_tokens - self.tokens([], tools=request.get("tools"))
        if self.tokens(kept + rest) <= room:
            return self.round_trip(request)
        for limit in (int(CUT_TO * room), room):
            if len(built := self.trim(kept, rest, limit)) > len(kept):
                break
        else:  # the newest exchange does not fit
            self._clear.apply(rest, count_tokens=self.tokens)
            built = self.trim(kept, rest, int(CUT_TO * room))
        return {**self.request(built), "thinking": self._thinking(request)}

    def _thinking(self, request: Json) -> Any:
        """Return what its chat model sends when it is given the setting."""
        if not (thinking := thinking_of(request)):
            return None
        model = self._models.ChatAnthropic(model=request["model"], api_key="unused", thinking=thinking)
        return model._get_request_payload("Go on.").get("thinking")

    def count(self, request: Json) -> int:
        built = self.build(system_of(request) + request["messages"])
        return int(self.tokens(built, tools=request.get("tools")))
