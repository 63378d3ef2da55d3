"""The libraries that convert OpenAI's format or Converse's, each given a request to take there and back."""

from abc import ABC, abstractmethod
from importlib import import_module
from importlib.metadata import version
from typing import Any

from ...core.values import Json, as_text
from .common import MODEL
from .litellm import LiteLLM


class FormatPeer(ABC):
    format: str
    name: str
    note: str
    modules: tuple[str, ...]
    version: str

    @abstractmethod
    def round_trip(self, request: Json) -> Json:
        """Convert the request's conversation to the library's own form and back. Converse's has bytes."""


class LangChainOpenAI(FormatPeer):
    format = "openai"
    name = "langchain-openai"
    note = "convert_to_messages reads the messages, and they are written as ChatOpenAI sends them."
    modules = ("langchain_openai",)

    def __init__(self) -> None:
        from langchain_core.messages import convert_to_messages

        self.version = version(self.name)
        self._read, self._write = (
            convert_to_messages,
            import_module("langchain_openai.chat_models.base")._convert_message_to_dict,
        )

    def round_trip(self, request: Json) -> Json:
        return {"messages": list(map(self._write, self._read(request["messages"])))}


class LiteLLMOpenAI(FormatPeer):
    format = "openai"
    name = "LiteLLM (to Anthropic and back)"
    note = (
        "It has no form of its own, so the messages go through its two converters, to Anthropic's shape and "
        "back. That is harder than our own trip, on which a message keeps what that shape lacks."
    )
    modules = ("litellm",)

    def __init__(self) -> None:
        self._peer = LiteLLM()
        self.version = self._peer.version

    def round_trip(self, request: Json) -> Json:
        if "https://" in as_text(request):
            raise NotImplementedError("it would fetch media that is given by URL")
        if any(message["role"] == "function" for message in request["messages"]):
            raise NotImplementedError("it gives an old `function` message a random id")
        system = [message for message in request["messages"] if message["role"] in ("system", "developer")]
        if system != request["messages"][: len(system)]:
            raise NotImplementedError("it moves system messages to the front on purpose")
        return {"messages": system + self._peer.there_and_back(request["messages"][len(system) :])}


class LangChainConverse(FormatPeer):
    format = "converse"
    name = "langchain-aws"
    note = (
        "Replies are read as ChatBedrockConverse reads them, other messages are built by hand around "
        "Converse's own parts, and all are written as it sends them."
    )
    modules = ("langchain_aws",)

    def __init__(self) -> None:
        from langchain_aws.chat_models import bedrock_converse
        from langchain_core import messages

        self.version = version(self.name)
        self._converse: Any = bedrock_converse
        self._lib: Any = messages

    def round_trip(self, request: Json) -> Json:
        lib, converse = self._lib, self._converse
        built = [lib.SystemMessage(request["system"])] if request.get("system") else []
        for message in request["messages"]:
            if message["role"] == "assistant":
                content = converse._bedrock_to_lc(message["content"])
                built.append(lib.AIMessage(content, tool_calls=converse._extract_tool_calls(content)))
            else:
                built.append(
                    (lib.HumanMessage if message["role"] == "user" else lib.SystemMessage)(message["content"])
                )
        model = request.get("modelId", f"us.anthropic.{MODEL}")
        messages, system = converse._messages_to_bedrock(
            built, model_id=model, mid_conversation_system_messages=True
        )
        return {"system": system, "messages": messages} if system else {"messages": messages}
