"""A request as a person can read it, with what the budget wrote in full and the rest in brief."""

from ..core.values import Json, as_text, dig
from .differences import describe
from .prompts import Part, Prompts
from .sizes import Sizes
from .trial import Outcome


def outline(outcome: Outcome, prompts: Prompts, sizes: Sizes) -> Json:
    """Each block is the app's own ("kept"), one that was "shortened", or a "note" of the budget's."""
    turn, _, sent, row = outcome
    own, tokens = set(turn.prompt.keys), sizes.of(sent)
    entries = []
    for part, size in zip(sent.history, tokens[sent.head :], strict=True):
        name, excerpt = describe(prompts, part)
        state = (
            "kept"
            if part.key in own
            else "note"
            if part.type == "text" and part.owner == "user"
            else "shortened"
        )
        text = "" if state == "kept" else _text_of(prompts, part)
        entries.append({"state": state, "name": name, "excerpt": excerpt, "tokens": size, "text": text})
    return {
        "request": turn.number,
        "tokens_given": sum(sizes.of(turn.prompt)),
        "tokens_sent": row.usage.total_input_tokens,
        "head_tokens": sum(tokens[: sent.head]),
        "marks": [f"{mark.kind}: {mark.summary}" for mark in row.marks],
        "blocks": entries,
    }


def _text_of(prompts: Prompts, part: Part) -> str:
    block = prompts.content(part.key)
    content = block.get("text", block.get("content"))
    if type(content) is list:
        return "\n".join(str(dig(each, ("text",)) or f"[{dig(each, ('type',))}]") for each in content)
    return content if type(content) is str else as_text(block)
