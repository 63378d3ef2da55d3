"""A request's messages, with the hashes of their prefixes, under which turns and checkpoints are filed."""

from typing import NamedTuple

from ..budget.following import MOST_TEMPORARY
from ..core.values import digest
from ..model.message import Message, common_prefix_length

OVERLAP = MOST_TEMPORARY + 2  # prefixes that are looked up again, since a later request may file under them


class HashedList(NamedTuple):
    messages: list[Message]  # without the system prompt
    prefixes: list[str]  # the hash of each prefix, by length
    first_unread: int  # the length of the shortest prefix whose entries have to be read from the store

    @property
    def unread(self) -> range:
        """The lengths of the prefixes whose entries have to be read from the store."""
        return range(self.first_unread, len(self.prefixes))


def hash_prefixes(messages: list[Message], earlier: list[Message], earlier_prefixes: list[str]) -> HashedList:
    """Hash only the prefixes that these messages do not share with those of an earlier request."""
    earlier = earlier[: len(earlier_prefixes) - 1]
    unchanged = common_prefix_length(messages, earlier)
    while unchanged < min(len(earlier), len(messages)):  # a moved marker changes no digest
        if messages[unchanged].digest != earlier[unchanged].digest:
            break
        unchanged += 1
    prefixes = earlier_prefixes[: unchanged + 1]
    for message in messages[unchanged:]:
        prefixes.append(digest(prefixes[-1] + message.digest))
    return HashedList(messages, prefixes, first_unread=max(unchanged - OVERLAP, 1))
