"""Other libraries as adapters, each with the best settings that it documents. None uses the network.

They need the `peers` extra, and import their library only when they are made.
"""

from importlib.util import find_spec

from ..adapters import Adapter
from .langchain import LangChain
from .litellm import LiteLLM
from .other_formats import FormatPeer, LangChainConverse, LangChainOpenAI, LiteLLMOpenAI
from .pydantic_ai import PydanticAI

__all__ = ["LangChain", "LiteLLM", "PydanticAI", "installed_peers"]


def installed_peers() -> list[Adapter]:
    peers = (LangChain, LiteLLM, PydanticAI)
    return [peer() for peer in peers if all(map(find_spec, peer.modules))]


def installed_format_peers() -> list[FormatPeer]:
    peers = (LangChainOpenAI, LiteLLMOpenAI, LangChainConverse)
    return [peer() for peer in peers if all(map(find_spec, peer.modules))]
