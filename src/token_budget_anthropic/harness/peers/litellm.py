"""LiteLLM as an adapter, for counting and trimming only."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from ...core.values import Json, as_text
from ..adapters import Adapter
from .common import CUT_TO, MODEL, split_kept, system_of, thinking_of


class LiteLLM(Adapter):
    name = "LiteLLM"
    note = (
        "Only token_counter and trim_messages are tried, on messages in OpenAI's form: it does not set out "
        "to carry Anthropic's blocks there and back. The task and the pins are kept by hand. Over budget it "
        "trims to 60%, and modify_params repairs what trimming breaks. It is given drop_block for stale "
        "thinking. Online, it can ask the API for a count instead."
    )
    modules = ("litellm",)

    def __init__(self) -> None:
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or it fetches these two as it is imported
        os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
        import litellm
        from litellm.litellm_core_utils.prompt_templates.factory import anthropic_messages_pt
        from litellm.llms.anthropic.messages.adapters import transformation

        litellm.modify_params = True
        self.version = version("litellm")
        self._lib, self._to_anthropic = litellm, anthropic_messages_pt
        self._adapter = transformation.LiteLLMAnthropicMessagesAdapter()

    def _to_openai(self, messages: list[Json]) -> list[Any]:
        if '"type": "url"' in as_text(messages):
            raise NotImplementedError("it would fetch media that is given by URL")
        return [*self._adapter.translate_anthropic_messages_to_openai(messages, model=MODEL)]

    def there_and_back(self, messages: list[Json]) -> list[Any]:
        """Convert messages in OpenAI's form to Anthropic's, and back."""
        return self._to_openai(self._to_anthropic(messages, model=MODEL, llm_provider="anthropic"))

    def round_trip(self, request: Json) -> Json:
        raise NotImplementedError("it is not meant for a round trip")

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        if '"citations": ' in as_text(request["messages"]):
            raise NotImplementedError("OpenAI's form has no place for citations")
        built = self._to_openai(request["messages"])
        if self.count(request) > max_tokens:
            kept, rest = split_kept(request, pinned)
            kept = kept[len(system_of(request)) :]
            room = int(CUT_TO * max_tokens) - self.count({**request, "messages": kept})
            built = self._to_openai(kept) + self._lib.utils.trim_messages(
                self._to_openai(rest), MODEL, max_tokens=room
            )
        messages = self._to_anthropic(built, model=MODEL, llm_provider="anthropic")
        return {**request, "messages": messages, "thinking": self._thinking(request)}

    def _thinking(self, request: Json) -> Any:
        """Return what its Anthropic provider sends when it is given the setting."""
        if not (thinking := thinking_of(request)):
            return None
        mapped = self._lib.AnthropicConfig().map_openai_params(
            {"thinking": thinking}, {}, request["model"], False
        )
        return mapped.get("thinking")

    def count(self, request: Json) -> int:
        tools = self._adapter.translate_anthropic_tools_to_openai(request.get("tools") or [])[0]
        messages = system_of(request) + self._to_openai(request["messages"])
        return int(
            self._lib.token_counter(request.get("model", MODEL), messages=messages, tools=tools or None)
        )
