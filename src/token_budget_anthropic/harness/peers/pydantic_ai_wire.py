"""Taking a request into pydantic-ai's messages and back. Its Anthropic model talks to a mock transport."""

import json
from base64 import b64decode
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_ai import messages as lib
from pydantic_ai import native_tools
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.tools import ToolDefinition
from pydantic_ai_harness.compaction import pin

from ...core.values import Json, as_text
from .common import MODEL, thinking_of

_SUPPORTED_TYPES = ("text", "image", "document", "tool_result")  # the blocks that an app has parts for
_SUPPORTED_SOURCES = ("base64", "text", "url", "file")
_SERVER_TOOLS = {
    "web_search": native_tools.WebSearchTool,
    "web_fetch": native_tools.WebFetchTool,
    "code_execution": native_tools.CodeExecutionTool,
    "advisor": lambda: native_tools.AdvisorTool(model=MODEL),
}


class Wire:
    def __init__(self) -> None:
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(self._answer))
        self._provider = AnthropicProvider(api_key="unused", http_client=client)
        self._reply: list[Json] = []
        self._sent: Json = {}
        self._replies: dict[str, Any] = {}

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        self._sent = json.loads(request.content)
        reply = {"id": "msg_mock", "type": "message", "role": "assistant", "model": self._sent["model"]}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return httpx2.Response(200, json={**reply, "content": self._reply, "usage": usage})

    def model(self, request: Json) -> Any:
        return AnthropicModel(request.get("model", MODEL), provider=self._provider)

    def check(self, request: Json, pinned: Sequence[int]) -> None:
        """Raise NotImplementedError for what an app could not give to pydantic-ai."""
        for at, message in enumerate(request["messages"]):
            blocks = _blocks(message.get("content"))
            if at in pinned and (message["role"] != "user" or any(b["type"] != "text" for b in blocks)):
                raise NotImplementedError("it pins only text")
            for block in blocks if message["role"] != "assistant" else ():
                inner = _blocks(block.get("content")) if block["type"] == "tool_result" else []
                for each in [block, *inner]:
                    if not _is_supported(each):
                        raise NotImplementedError(f"an app has no part for this {each['type']} block")

    async def read(self, request: Json, pinned: Sequence[int] = ()) -> list[Any]:
        """Return a request's messages as pydantic-ai's message history."""
        history: list[Any] = []
        names: dict[str, str] = {}  # of the tools, by the ids of their calls
        run = ""  # an app starts a new run with each thing that the user types
        for at, message in enumerate(request["messages"]):
            blocks = _blocks(message.get("content"))
            if message["role"] == "user" and any(block["type"] == "text" for block in blocks):
                run = f"run-{at}"
            if message["role"] == "assistant":
                names |= {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
                history.append(replace(await self._read_reply(request, blocks), run_id=run))
                parts = _cache_point(blocks[-1]) if blocks else []  # it marks the block before it
            elif message["role"] == "system":
                scope = {"scope": "request"} if "clear_at" in message else {}
                parts = [lib.SystemPromptPart(block.get("text", ""), **scope) for block in blocks]
            elif at in pinned:
                parts = [pin(block["text"]) for block in blocks]
            else:
                parts = [part for block in blocks for part in _parts(block, names)]
            if parts:
                earlier = history.pop().parts if history and history[-1].kind == "request" else []
                history.append(lib.ModelRequest([*earlier, *parts]))
        return history

    async def _read_reply(self, request: Json, blocks: list[Json]) -> Any:
        """Have pydantic-ai parse these blocks, by serving them as the mock API's reply."""
        key = as_text([request.get("model"), blocks])
        if key not in self._replies:
            self._reply = blocks
            alone = {"model": request.get("model", MODEL), "messages": [{"content": blocks}]}
            try:
                self._replies[key] = await self._ask(alone, [lib.ModelRequest.user_text_prompt("Go on.")])
            except AssertionError:
                raise NotImplementedError("it never turns on the feature that gives this reply") from None
        return deepcopy(self._replies[key])

    async def write(self, request: Json, history: list[Any]) -> Json:
        """Return the request that pydantic-ai sends for this history."""
        self._reply = []
        await self._ask(request, history)
        return self._sent

    async def _ask(self, request: Json, history: list[Any]) -> Any:
        """Have pydantic-ai send the history to the mock API, with the request's tools and settings."""
        tools, system = request.get("tools") or (), _blocks(request.get("system"))
        blocks = [block for message in request["messages"] for block in _blocks(message.get("content"))]
        used = {block["name"] for block in blocks if block["type"] == "server_tool_use"}
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(name=tool["name"], parameters_json_schema=tool["input_schema"])
                for tool in tools
                if "input_schema" in tool
            ],
            native_tools=[
                make() for name, make in _SERVER_TOOLS.items() if any(each.endswith(name) for each in used)
            ],
            instruction_parts=[lib.InstructionPart(block["text"]) for block in system],
        )
        settings: Json = {"max_tokens": 1024, "citations": '"enabled": true' in as_text(request["messages"])}
        if thinking := thinking_of(request):
            settings["anthropic_thinking"] = thinking
        if system and (marker := system[-1].get("cache_control")):
            settings["anthropic_cache_instructions"] = marker.get("ttl", "5m")
        model = self.model(request)
        return await model.request(model.prepare_messages(history, parameters), settings, parameters)


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if type(content) is str else content or []


def _is_supported(block: Json) -> bool:
    if block["type"] not in _SUPPORTED_TYPES or "status" in block:
        return False
    return "source" not in block or block["source"]["type"] in _SUPPORTED_SOURCES


def _cache_point(block: Json) -> list[Any]:
    marker = block.get("cache_control")
    return [lib.UserPromptPart([lib.CachePoint(ttl=marker.get("ttl", "5m"))])] if marker else []


def _parts(block: Json, names: dict[str, str]) -> list[Any]:
    if block["type"] != "tool_result":
        return [lib.UserPromptPart([_item(block)]), *_cache_point(block)]
    id, items = block["tool_use_id"], [*map(_item, _blocks(block.get("content")))]
    content = items[0] if len(items) == 1 else items
    outcome = "failed" if block.get("is_error") else "success"
    return [lib.ToolReturnPart(names.get(id, ""), content, id, outcome=outcome), *_cache_point(block)]


def _item(block: Json) -> Any:
    """Return a block as pydantic-ai's user content. One that it has no part for is counted as JSON."""
    if not _is_supported(block) or "source" not in block:
        return block.get("text", as_text(block))
    source, image = block["source"], block["type"] == "image"
    if source["type"] == "url":  # it passes on these two kinds of URL without fetching them
        url = source["url"]
        return lib.ImageUrl(url) if image else lib.DocumentUrl(url, media_type="application/pdf")
    if source["type"] == "file":
        return lib.UploadedFile(
            source["file_id"], "anthropic", media_type="image/png" if image else "application/pdf"
        )
    data = b64decode(source["data"]) if source["type"] == "base64" else source["data"].encode()
    return lib.BinaryContent(data, media_type=source["media_type"])
