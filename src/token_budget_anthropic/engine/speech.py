"""Telling what the user and the model said from tool traffic."""

from ..model.frozen import derived
from ..model.message import Message


def speech(message: Message) -> Message | None:
    """Return a message without its tool traffic: itself if it has none, None if it has nothing else."""
    traffic = 0
    for block in message.blocks:
        if block.spec.link:
            if block.spec.client and block.spec.call_id:
                return None
            traffic += 1
    return message if not traffic else _beside_traffic(message) if traffic < len(message.blocks) else None


@derived
def _beside_traffic(message: Message) -> Message | None:
    said = [block for block in message.blocks if not block.spec.link and not block.spec.bound]
    # A picture alone beside a result is most likely the tool's.
    meant = any(block.spec.citable or (block.text or "").strip() for block in said)
    return message.rewritten(said) if meant else None


def is_typed(message: Message) -> bool:
    """Tell whether it holds the user's own words."""
    return message.side == "user" and not message.note and speech(message) is not None
