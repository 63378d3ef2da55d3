"""pydantic-ai as an adapter, with pydantic-ai-harness for compaction."""

import asyncio
import logging
import warnings
from collections.abc import Coroutine, Sequence
from importlib.metadata import version
from typing import Any, TypeVar

from ...core.values import Json, as_text
from ..adapters import Adapter
from .common import CUT_TO

T = TypeVar("T")


class PydanticAI(Adapter):
    name = "pydantic-ai"
    note = (
        "Its Anthropic model reads each reply and writes each request, through a mock transport; the other "
        "messages are built by hand. Blocks that it writes only for features of its own, such as tool "
        "search, are not tried. Over budget, pydantic-ai-harness truncates a new result that takes over half "
        "of the budget, then tries ClearToolResults and ResetCompaction to get down to 60%, with "
        "SlidingWindowCompaction as a last resort. It is given drop_block for stale thinking. In a live run, "
        "usage corrects its count."
    )
    modules = ("pydantic_ai", "pydantic_ai_harness")

    def __init__(self) -> None:
        from pydantic_ai_harness import compaction

        from .pydantic_ai_wire import Wire

        logging.getLogger("pydantic_ai_harness").setLevel(logging.ERROR)  # it warns when 60% is out of reach
        self.version = f"{version('pydantic-ai-slim')}, harness {version('pydantic-ai-harness')}"
        self._lib, self._wire = compaction, Wire()
        # The last cut, as sent and as its own messages. A loop goes on from the latter, as an app's would.
        self._last_cut: tuple[list[Json], list[Any]] = [], []

    def round_trip(self, request: Json) -> Json:
        self._wire.check(request, ())
        return _run(self._wire.write(request, _run(self._wire.read(request))))

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        self._wire.check(request, pinned)
        messages = request["messages"]
        sent, history = self._last_cut
        if messages[: len(sent)] != sent:
            sent, history = [], []
        history = history + _run(self._wire.read({**request, "messages": messages[len(sent) :]}, pinned))
        room = max_tokens - self._system_and_tool_tokens(request)
        is_over_budget = self._lib.estimate_token_count(history) > room
        if is_over_budget:
            self._truncate(history[-1].parts, room // 2)
            history = self._compact(request, history, room)
        fitted = _run(self._wire.write(request, history))
        self._last_cut = (
            (fitted["messages"], history) if (is_over_budget or sent) and not pinned else ([], [])
        )
        return fitted

    def count(self, request: Json) -> int:
        return self._system_and_tool_tokens(request) + int(
            self._lib.estimate_token_count(_run(self._wire.read(request)))
        )

    def _system_and_tool_tokens(self, request: Json) -> int:
        """Return its estimate of the system prompt and the tools, which are not in its history."""
        return sum(self._tokens(as_text(request[key])) for key in ("system", "tools") if request.get(key))

    def _tokens(self, text: str) -> int:
        from pydantic_ai.messages import ModelRequest

        return int(self._lib.estimate_token_count([ModelRequest.user_text_prompt(text)]))

    def _truncate(self, parts: list[Any], max_tokens: int) -> None:
        """Shorten in place each tool result that is over `max_tokens`, as its ToolOutputLimits would."""
        from pydantic_ai_harness.tool_output_limits import TruncationStrategy
        from pydantic_ai_harness.tool_output_limits._payload import truncate_text

        for part in parts:
            text = part.content if part.part_kind == "tool-return" else None
            if type(text) is str and (tokens := self._tokens(text)) > max_tokens:
                part.content = truncate_text(
                    text, len(text) * max_tokens // tokens, TruncationStrategy.head_tail
                )

    def _compact(self, request: Json, history: list[Any], room: int) -> list[Any]:
        from pydantic_ai import Agent
        from pydantic_ai_harness.work_log import InMemoryWorkLogStore, WorkLog

        lib, log = self._lib, WorkLog(InMemoryWorkLogStore())
        target = int(CUT_TO * room)
        gentle = lib.TieredCompaction(
            [lib.ClearToolResults(), lib.ResetCompaction(log)], target_tokens=target
        )
        tiers = lib.TieredCompaction(
            [gentle, lib.SlidingWindowCompaction(keep_tokens=target // 2)], target_tokens=room
        )
        agent = Agent(self._wire.model(request), capabilities=[log, tiers])
        return list(_run(agent.compact_history(history, reason="threshold")).all_messages())


def _run(work: Coroutine[Any, Any, T]) -> T:
    with warnings.catch_warnings(action="ignore"):  # it warns of what it drops, which the matrix shows
        return asyncio.run(work)
