"""What is known about a request besides its conversation, and what the user has chosen."""

from json import dumps
from operator import attrgetter
from typing import Any

from ..core.errors import InputError
from ..core.values import Json, at_least, copied, dig, expect, names_in, plain
from ..formats.anthropic.messages import is_omitted
from ..model.frozen import memoized_property
from ..specs import Specs, specs_or_default
from ..specs.blocks import path
from ..specs.formats import FORMAT_OPTION
from .estimator import Tokenizer, estimator_for
from .prices import check_prices

# The arguments that are kept under their own names.
_ARGUMENTS = ["max_tokens", "reserve", "tools", "platform", "tokenizer", "keep_tools", "max_result_tokens"]
_ARGUMENTS += ["cache", "max_cost", "prices", "request"]
_get_arguments = attrgetter(*_ARGUMENTS)


class Settings:
    """A budget's options and the limits that follow from them. To change one, make new settings.

    `model` and `tools` are None when they are unknown. `request` holds the options of the request that is
    being fitted. It is None with `get_context`, which never sees the request. `limit` is the most input
    tokens that a request may have.
    """

    def __init__(
        self,
        specs: Specs | None = None,
        *,
        max_tokens: Any = None,
        reserve: Any = 0,
        model: Any = None,
        tools: Any = None,
        platform: Any = None,
        tokenizer: Tokenizer = None,
        keep_tools: Any = (),
        max_result_tokens: Any = None,
        cache: Any = False,
        max_cost: Any = None,
        prices: Any = None,
        request: Json | None = None,
    ) -> None:
        self.specs = specs_or_default(specs)
        self.max_tokens = None if max_tokens is None else at_least(1, max_tokens, "max_tokens")
        self.reserve = at_least(0, reserve, "reserve")
        self.model_id = None if model is None else copied(model, str, "model")
        self.platform = None if platform is None else copied(platform, str, "platform")
        format = None if request is None else request.get(FORMAT_OPTION, "anthropic")
        self.model = self.specs.model(self.model_id, self.platform, format)
        self.tools = None if tools is None or is_omitted(tools) else read_tools(tools)
        self.tokenizer = tokenizer
        self.estimator = estimator_for(
            self.specs, self.model.tokenizer, tokenizer, self.model.pdfs, self.model.is_other_family
        )
        self.keep_tools = names_in(keep_tools, "keep_tools") if keep_tools else []
        self.max_result_tokens = (
            None if max_result_tokens is None else at_least(100, max_result_tokens, "max_result_tokens")
        )
        if not (type(cache) is bool or cache == "1h"):
            raise InputError(f'must be True, False or "1h", not {cache!r:.60}', "cache")
        self.cache: bool | str = cache
        if max_cost is not None and not (type(max_cost) in (int, float) and 0 <= max_cost < 1e12):
            raise InputError(f"must be dollars, as a number from 0 up, not {max_cost!r:.60}", "max_cost")
        self.max_cost: float | None = max_cost
        self.prices = None if prices is None else check_prices(prices)
        self.request = request
        self.options = request or {}
        self.reply_tokens = at_least(0, self.options.get("max_tokens", 0), "max_tokens")
        self.learned: Json = {}  # what rejections have shown; it overrides the model's spec
        self.limit_is_learned = False  # whether such a fact has lowered `limit`
        self.is_request = request is not None  # if not, the rules leave a final assistant turn alone
        self.resumes = any(map(self.options.get, self.specs.api["resume_tokens"]))
        self.compacts = bool(self.options.get(self.specs.api["compacting"]))
        self.warms_cache = self.options.get("max_tokens") == 0

        # While the model is unknown, `max_tokens` stands for its window, less the room for a reply.
        stated_window = None if self.model.name else self.max_tokens
        self.window = self.model.window if self.model.name else stated_window or self.model.assumed_window
        budget = min(self.max_tokens or self.window, self.window) - self.reserve
        if self.compacts:  # the server summarises the conversation, so it gets all that fits its window
            self.window = (
                self.model.window if self.model.name else max(self.window, self.model.assumed_window)
            )
            budget, stated_window = self.window, None
        self.limit = budget if stated_window else min(budget, self.window - self.reply_tokens)

    def to_dict(self) -> Json:
        """Return the arguments that would make these settings again. The values are not copies."""
        return dict(zip(_ARGUMENTS, _get_arguments(self), strict=True), model=self.model_id)

    def changed(self, **changes: Any) -> "Settings":
        """Return new settings with these arguments replaced, and with nothing `learned`."""
        arguments = self.to_dict()
        if not changes.keys() <= arguments.keys():
            raise InputError("is not an option of a budget", min(changes.keys() - arguments.keys()))
        return Settings(self.specs, **arguments | changes)

    def with_learned(self, facts: Json) -> "Settings":
        """Return a copy whose `learned` is these facts, with `limit` lowered to any limit among them."""
        settings = self.changed()
        settings.learned = facts
        limits = [facts.get("prompt_tokens", settings.limit)]
        if "window" in facts:
            limits.append(facts["window"] - settings._room_for_reply(facts))
        if min(limits) < settings.limit:
            settings.limit, settings.limit_is_learned = int(min(limits)), True
        return settings

    def _room_for_reply(self, facts: Json) -> int:
        """Return the tokens of a learned window to leave for the reply.

        That is at most half of the window, unless the server has said that it needs more.
        """
        if "reserve" in facts:
            return int(max(self.reserve, self.reply_tokens or facts["reserve"]))
        wanted = 0 if "full_window" in facts else max(self.reserve, self.reply_tokens)
        return int(min(wanted, facts["window"] // 2))

    @property
    def asked_model(self) -> str:
        """The model's id in the request, or else the budget's, or else ""."""
        return str(self.options.get("model") or self.model_id or "")

    @property
    def places_markers(self) -> bool:
        """Whether to add cache markers: the user asked for them, and the model and server accept them."""
        return bool(self.cache and self.model.takes_markers and self.learned.get("cache_markers", True))

    def checked(self) -> "Settings":
        """Return these settings, or raise `InputError` if they leave no tokens for a request."""
        if self.limit <= 0:
            window = min(self.max_tokens or self.window, self.window)
            name, tokens = "reserve", self.reserve
            if tokens < window:
                name, tokens, window = "max_tokens", self.reply_tokens, self.window
            raise InputError(f"is {tokens}, which leaves nothing of a window of {window} tokens", name)
        return self

    @memoized_property
    def binds(self) -> bool:
        """Whether the API is known to reject thinking after anything before it has changed."""
        known = self.model.binds_thinking and not self.specs.asks_for("server_drops_stale", self.options)
        known = known and not self.learned.get("unsigned_thinking")
        return known or bool(self.learned.get("binds_thinking"))

    @memoized_property
    def bytes(self) -> int:
        """The size of the tools and options as JSON."""
        return len(dumps([self.tools, self.request]))

    @memoized_property
    def overhead_by_cause(self) -> dict[str, int]:
        """The tokens outside the system prompt and the messages, such as the tools', by cause."""
        return self.estimator.overhead_by_cause(self.model, self.tools or [], self.options)

    @memoized_property
    def overhead(self) -> int:
        """The total of `overhead_by_cause`."""
        return sum(self.overhead_by_cause.values())

    def deferred(self, name: object) -> Json | None:
        """Return the definition of the deferred tool with this name."""
        tools = self.tools if self.tools and name else ()
        return next((tool for tool in tools if tool.get("defer_loading") and tool.get("name") == name), None)


def settings_in(body: Json, specs: Specs) -> Json:
    """Return the `model`, `tools` and `request` arguments of `Settings` for a request body.

    A body with no `model` is only part of a request, so its missing tools are unknown, not empty.
    """
    keys = specs.api["options"]
    kept = (*keys["kept"], *specs.api["trimming"], FORMAT_OPTION)
    options = plain({key: body[key] for key in kept if body.get(key) is not None})
    options |= {key: True for key in keys["noted"] if body.get(key)}
    options |= {key: True for key in specs.api["resume_tokens"] if dig(body, path(key))}
    tools = [] if body.get("tools") is None and "model" in body else body.get("tools")
    return {"model": options.get("model"), "tools": tools, "request": options}


def read_tools(tools: Any) -> list[Json]:
    """Return checked copies of tool definitions, as plain dicts."""
    if isinstance(tools, list | tuple):  # the SDK's function tools are not models, but have `to_dict`
        tools = [t.to_dict() if hasattr(t, "to_dict") and not hasattr(t, "model_dump") else t for t in tools]
    copies = copied(tools, list, "tools")
    for at, tool in enumerate(copies):
        if not isinstance(expect(tool, dict, "tools", at).get("name", ""), str):
            raise InputError("must be a string", "tools", at, "name")
    return copies
