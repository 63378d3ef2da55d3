"""The history as it was last sent, which a request for a summary can read from the prompt cache."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...core.values import Json, plain
from ...counting.settings import Settings
from ...formats.anthropic.assemble import assemble_messages
from ...model.block import text_block
from ...model.links import linked
from ...model.message import Message
from ..draft import Draft
from ..limits import Limit

_SLACK = 0.02  # of the window: counted message by message, a request comes to a little more than as a whole


class SentHistory(NamedTuple):
    """Rebuilds the last request from `messages`, which are those before the cut.

    `draft` and `excess` are the methods of `Engine` that repair messages and check them against the limits.
    """

    messages: list[Message]
    limit: Limit
    settings: Settings
    draft: Callable[[list[Message]], Draft]
    excess: Callable[[Draft], object]

    def last_request(self, question: str = "") -> tuple[Json, Message | None]:
        """Return the tools, system prompt and messages of the last request, and the last of those messages.

        Between cuts a request only grows, so it is a prefix of the current messages. For a history that was
        never sent, it is the longest prefix that fits and that a reply follows. A `question` is added at the
        end; if it does not fit there, an earlier request is used.
        """
        for end in reversed([*self._request_ends()]):
            messages, last = self.messages[:end], self.messages[end - 1]
            # The question counts twice, as a margin for the one part that no `usage` has sized.
            if question and self.excess(self.draft(_with_question(messages, question * 2))):
                continue
            draft = self.draft(_with_question(messages, question) if question else messages)
            tools = {"tools": draft.repair.tools} if draft.repair.tools else {}
            return plain({**tools, **assemble_messages(draft.system + draft.messages, last.specs)}), last
        return {"messages": []}, None

    def _request_ends(self) -> Iterator[int]:
        """Yield the length of each prefix that could have been a request.

        Such a prefix fits the limit, ends with the user's turn, and has a result for each of its calls.
        """
        closed_at = {message: group[-1].order for group in linked(self.messages) for message in group}
        room = self.limit.room + _SLACK * self.limit.most
        open_until = -1.0  # the `order` of the last result that the calls so far wait for
        end = 0  # the length of the prefix so far, or 0 if a request cannot end here
        for at, message in enumerate(self.messages):
            if message.side == "assistant" and end:
                yield end
            if (room := room - self.limit.of_message(message)) < 0:
                return
            open_until = max(open_until, closed_at[message])
            if message.side != "system":
                end = at + 1 if message.side == "user" and open_until <= message.order else 0


def _with_question(messages: list[Message], question: str) -> list[Message]:
    last = messages[-1]
    return [*messages, last.new_message_after("question", [text_block(question, last.specs)])]
