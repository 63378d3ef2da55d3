"""LangChain and LiteLLM as adapters, at their best settings. They need the `peers` extra."""

import os
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from ..core.values import Json, as_text
from .adapters import Adapter

_MODEL = "claude-opus-5"


def installed_peers() -> list[Adapter]:
    peers: list[tuple[str, type[Adapter]]] = [("langchain_anthropic", LangChain), ("litellm", LiteLLM)]
    return [peer() for module, peer in peers if find_spec(module)]


class LangChain(Adapter):
    name = "LangChain"
    note = "Messages are built by hand, and pinned ones are kept by hand around `trim_messages`."

    def __init__(self) -> None:
        from langchain_anthropic import chat_models
        from langchain_core import messages
        from langchain_core.messages.utils import count_tokens_approximately

        self.version = f"core {version('langchain-core')}, anthropic {version('langchain-anthropic')}"
        self._lib, self._format = messages, chat_models._format_messages
        self.tokens = partial(count_tokens_approximately, tokens_per_image=1600)

    def build(self, messages: Sequence[Json]) -> list[Any]:
        """`convert_to_messages` would leave results inside human messages, where trimming splits them off."""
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
        status = "error" if block.get("is_error") else "success"
        return self._lib.ToolMessage(
            block.get("content") or "", tool_call_id=block["tool_use_id"], status=status
        )

    def trim(self, kept: list[Any], rest: list[Any], max_tokens: int) -> list[Any]:
        room = max_tokens - self.tokens(kept)
        options = {"strategy": "last", "start_on": ("human", "ai"), "token_counter": self.tokens}
        return [*kept, *self._lib.trim_messages(rest, max_tokens=room, **options)]

    def request(self, built: list[Any]) -> Json:
        system, messages = self._format(built, model=_MODEL, mid_conversation_system_messages=True)
        return {"messages": messages} if system is None else {"system": system, "messages": messages}

    def round_trip(self, request: Json) -> Json:
        return self.request(self.build(_system(request) + request["messages"]))

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        messages, keep = request["messages"], {0, *pinned}
        kept = self.build(_system(request) + [messages[at] for at in sorted(keep)])
        rest = self.build([message for at, message in enumerate(messages) if at not in keep])
        return self.request(self.trim(kept, rest, max_tokens - self.tokens([], tools=request.get("tools"))))

    def count(self, request: Json) -> int:
        return int(
            self.tokens(self.build(_system(request) + request["messages"]), tools=request.get("tools"))
        )


class LiteLLM(Adapter):
    name = "LiteLLM"
    note = (
        "Its Anthropic-to-OpenAI adapter was written for other back ends, not for a round trip. "
        "It has no pins, and is given no URL media, which it would fetch."
    )

    def __init__(self) -> None:
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        import litellm
        from litellm.litellm_core_utils.prompt_templates.factory import anthropic_messages_pt
        from litellm.llms.anthropic.messages.adapters import transformation

        litellm.modify_params = True
        self.version = version("litellm")
        self._lib, self._back = litellm, anthropic_messages_pt
        self._adapter = transformation.LiteLLMAnthropicMessagesAdapter()

    def _build(self, request: Json) -> list[Any]:
        if '"type": "url"' in as_text(request["messages"]):
            raise NotImplementedError
        return [*self._adapter.translate_anthropic_messages_to_openai(request["messages"], model=_MODEL)]

    def _request(self, request: Json, built: list[Any]) -> Json:
        messages = self._back(built, model=_MODEL, llm_provider="anthropic")
        return (
            {"system": request["system"], "messages": messages}
            if "system" in request
            else {"messages": messages}
        )

    def round_trip(self, request: Json) -> Json:
        return self._request(request, self._build(request))

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        if pinned:
            raise NotImplementedError
        room = max_tokens - self.count({**request, "messages": []})
        return self._request(
            request, self._lib.utils.trim_messages(self._build(request), _MODEL, max_tokens=room)
        )

    def count(self, request: Json) -> int:
        tools = self._adapter.translate_anthropic_tools_to_openai(request.get("tools") or [])[0]
        messages = _system(request) + self._build(request)
        return int(
            self._lib.token_counter(request.get("model", _MODEL), messages=messages, tools=tools or None)
        )


def _system(request: Json) -> list[Json]:
    return [{"role": "system", "content": request["system"]}] if request.get("system") else []
