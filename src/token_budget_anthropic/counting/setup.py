"""What is known about a request besides its conversation."""

from functools import cached_property
from json import dumps
from typing import Any

from ..convert.messages import is_omitted
from ..core.errors import InputError
from ..core.values import Json, at_least, copied, digest, expect, omit, plain
from ..specs import Specs, chosen
from .counter import Counter, Tokenizer, counter_for


class Setup:
    """`model_id` and `tools` are None when unknown. `options` is None for a budget, which never sees them.

    It never changes: a budget makes a new one when a setting does.
    """

    def __init__(
        self, specs: Specs, model_id: Any, tools: Any, options: Json | None, tokenizer: Tokenizer = None
    ) -> None:
        self.specs = specs
        self.model_id = None if model_id is None else copied(model_id, str, "model")
        self.model = specs.models.find(self.model_id)
        self.tools = None if tools is None or is_omitted(tools) else _read_tools(tools)
        self.options = options
        self.tokenizer = tokenizer
        self.counter: Counter = counter_for(specs, self.model.tokenizer, tokenizer)

    @property
    def binds(self) -> bool:
        """Whether the API is known to refuse thinking whose prefix has changed."""
        return self.model_id is not None and self.model.binds_thinking

    def window(self, wanted: int | None) -> int:
        """Return the window to keep to. While the model is unknown, the default is the smallest."""
        if self.model_id is None:
            return wanted or self.specs.models.smallest_window
        return min(wanted or self.model.window, self.model.window)

    def room(self, wanted: Any, reserve: Any, names: tuple[str, str] = ("max_tokens", "reserve")) -> int:
        """Check a window and a reserve, which the user knows by these names, and return the tokens left."""
        window = self.window(None if wanted is None else at_least(1, wanted, names[0]))
        if at_least(0, reserve, names[1]) >= window:
            raise InputError(f"is {reserve}, which leaves nothing of a window of {window} tokens", names[1])
        return int(window - reserve)

    @cached_property
    def bytes(self) -> int:
        """The size of the tools and options as JSON."""
        return len(dumps([self.tools, self.options]))

    @cached_property
    def surroundings(self) -> dict[str, int]:
        """The tokens outside the system prompt and the messages, by cause."""
        return self.counter.surroundings(self.model, self.tools or [], self.options or {})

    @cached_property
    def overhead(self) -> int:
        return sum(self.surroundings.values())

    @cached_property
    def digest(self) -> str:
        """A name for the tools that are in the prompt from the start."""
        loaded = [tool for tool in self.tools or () if not tool.get("defer_loading")]
        return digest([omit(tool, "cache_control") for tool in loaded])

    def deferred(self, name: object) -> Json | None:
        """Return the definition of the deferred tool with this name."""
        tools = self.tools if self.tools and name else ()
        return next((tool for tool in tools if tool.get("defer_loading") and tool.get("name") == name), None)


def setup_of(body: Json, specs: Specs | None, tokenizer: Tokenizer = None) -> Setup:
    """Return a request's setup. A body with no `model` is a fragment, so missing tools are unknown."""
    options = plain(omit(body, "system", "messages", "tools"))
    tools = [] if body.get("tools") is None and "model" in body else body.get("tools")
    return Setup(chosen(specs), options.get("model"), tools, options, tokenizer)


def _read_tools(tools: Any) -> list[Json]:
    if isinstance(tools, list | tuple):  # the SDK's function tools are not models, but have `to_dict`
        tools = [t.to_dict() if hasattr(t, "to_dict") and not hasattr(t, "model_dump") else t for t in tools]
    done = copied(tools, list, "tools")
    for at, tool in enumerate(done):
        if not isinstance(expect(tool, dict, "tools", at).get("name", ""), str):
            raise InputError("must be a string", "tools", at, "name")
    return done
