"""Telling a conversation's next request from one that only has the same opening."""

from typing import NamedTuple

from ..budget.following import ending_of, gist
from ..budget.state import State


class Trail(NamedTuple):
    """What is remembered of a conversation's requests. Positions count the system prompt, but for `last`.

    Its methods take a state that follows a new request, and `kept`: where that parts from the latest one.
    """

    first: int  # the position of the first reply that came through the middleware
    seemed: bool = False  # whether the request for that reply seemed to go on from another conversation
    last: int = 0  # the position of the latest reply
    said: str | None = ""  # and its gist, unless it went on from a prefill
    length: int = 0  # of the latest request

    def ending(self, state: State, kept: int) -> int | None:
        """If the new request goes on from the latest, return how many of its last messages are gone."""
        messages = state.history.messages.values()
        replies = [at for at, message in enumerate(messages) if message.side == "assistant"]
        return ending_of(self.length, kept, replies, len(messages))

    def continued(self, state: State, kept: int, ending: int | None) -> "Trail | None":
        """Return the trail to go on with, or None if the new request may be someone else's."""
        is_sure = ending == 0 or kept > self.first + 1 or self._has_reply(state, kept)
        if not (is_sure or (self.seemed and self.seems_continued(kept, ending))):
            return None
        return self._replace(first=min(self.first, self.length - ending)) if ending else self

    def seems_continued(self, kept: int, ending: int | None) -> bool:
        """Others may share an opening and a greeting, so this counts only when it happens twice."""
        return kept > self.first or ending is not None

    def after(self, state: State) -> "Trail":
        """Return it once the state has stored the reply to its request, if one came."""
        messages = [message for message in state.history.messages.values() if not message.top_level]
        sides, length = [message.side for message in messages[-2:]], len(state.followed[0])
        if sides == ["assistant", "assistant"]:  # the app will join its prefill and the reply
            return self._replace(last=len(messages) - 2, said=None, length=length)
        if sides[-1:] == ["assistant"]:
            return self._replace(last=len(messages) - 1, said=gist(messages[-1])[1], length=length)
        return self

    def _has_reply(self, state: State, kept: int) -> bool:
        """Tell whether the latest reply is there: in its place, or sooner if an ending was dropped."""
        messages = [*state.history.messages.values()]
        at = self.last + sum(message.top_level for message in messages[:1])
        if self.said is None:
            return kept >= at
        sooner = [message for message in messages[kept:at] if message.side == "assistant"][:1]
        return any(gist(reply)[1] == self.said for reply in messages[at : at + 1] + sooner)
