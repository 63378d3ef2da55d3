"""Telling a log's conversations apart by the names that a manager logged, and by their content."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .calls import Call
from .prompts import Prompt, Prompts
from .repeats import common_prefix_length

_MAX_CANDIDATES = 64  # conversations that are tried for one block, where many end in the same words


@dataclass(eq=False)
class Conversation:
    """One growing list of messages. A name may cover several, as it does an agent and its subagents."""

    number: int
    name: str  # the scope's, or else that of the file in which it starts
    scope: str
    head: list[int] = field(default_factory=list)  # keys: of its last request's tools and system prompt,
    history: list[int] = field(default_factory=list)  # of that request's messages,
    reply: list[int] = field(default_factory=list)  # and of the reply to it
    answered: bool = False
    repeated: int = 0  # how many blocks its last request shares with the start of the one before
    grew: bool = False  # whether its last request only added to the messages


class Conversations:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._count = 0
        # By transcript and scope, where those alone identify the conversation.
        self._known: dict[tuple[str, str], Conversation] = {}
        self._latest: dict[str, Conversation] = {}  # by scope
        # By scope, and by the last block sent or received.
        self._by_end: dict[str, dict[int, list[Conversation]]] = defaultdict(lambda: defaultdict(list))
        self._replies: Counter[int] = Counter()  # how often each block has ended a reply

    def assign(self, call: Call, prompt: Prompt | None) -> Conversation:
        """Add a call to the conversation that it continues, or to a new one, and return that conversation.

        `prompt` is the request as the app gave it, before any budget changed it.
        """
        if call.transcript or prompt is None:
            key = call.transcript, call.conversation
            found = self._known[key] = self._known.get(key) or self._new(call)
        elif call.is_summary:  # it holds the history as the last cut left it, which the app never sent
            found = (
                self._find(prompt, call.conversation)
                or self._latest.get(call.conversation)
                or self._new(call)
            )
        else:
            found = self._latest[call.conversation] = self._find(prompt, call.conversation) or self._new(call)
        # A retry follows the last request that was answered.
        if prompt and not (call.failed and found.answered) and not call.is_summary:
            self._update(found, prompt, call)
        return found

    def _new(self, call: Call) -> Conversation:
        self._count += 1
        return Conversation(self._count, call.conversation or call.transcript or call.file, call.conversation)

    def _find(self, prompt: Prompt, scope: str) -> Conversation | None:
        """Return the conversation of this scope that the request continues, or None if it starts a new one.

        It prefers one whose messages and last reply it repeats in full, and then the one that it shares most
        with.
        """
        head, history = prompt.keys[: prompt.messages_start], prompt.keys[prompt.messages_start :]
        is_first_request = not any(part.owner == "assistant" for part in prompt.history)
        by_end = self._by_end[scope]
        ends = by_end.keys() & history
        candidates = sorted(
            {c for key in ends for c in by_end[key][-_MAX_CANDIDATES:]}, key=lambda c: c.number
        )
        extended = [c for c in candidates if history[: len(c.history)] == c.history]
        if is_first_request:  # the same opening again is another conversation, unless the first try failed
            return next((c for c in extended if not c.answered and c.head == head), None)
        if whole := [c for c in extended if history[len(c.history) :][: len(c.reply)] == c.reply]:
            return max(whole, key=lambda c: (len(c.history), c.head == head))
        blocks = set(history)
        changed = [c for c in candidates if c in extended or self._keeps_later_turns(c, history, blocks)]
        return max(
            changed,
            key=lambda c: (len(blocks.intersection(c.history + c.reply)), c.head == head),
            default=None,
        )

    def _keeps_later_turns(self, known: Conversation, history: list[int], blocks: set[int]) -> bool:
        """Return whether a changed history still has the later turns. If not, it is a branch of its own."""
        if known.reply and known.reply[-1] in blocks and self._replies[known.reply[-1]] == 1:
            return True
        same = common_prefix_length(known.history, history)
        old, new = set(known.history[same:] + known.reply), set(history[same:])
        return 2 * len(old & new) >= max(min(len(old), len(new)), 1)

    def _update(self, known: Conversation, prompt: Prompt, call: Call) -> None:
        """Make the request and its reply the conversation's latest, and index it by their last blocks."""
        head, history = prompt.keys[: prompt.messages_start], prompt.keys[prompt.messages_start :]
        by_end = self._by_end[known.scope]
        for key in known.history[-1:] + known.reply[-1:]:
            by_end[key].remove(known)
            if not by_end[key]:
                del by_end[key]
        known.repeated = common_prefix_length(known.history, history)
        known.grew = known.repeated == len(known.history)
        known.head, known.history = head, history
        known.answered = not call.failed
        known.reply = [part.key for part in self._prompts.reply(call)]
        self._replies.update(known.reply[-1:])
        for key in history[-1:] + known.reply[-1:]:
            by_end[key].append(known)
