"""A request as a person can read it, with what the budget wrote in full and the rest in brief."""

from ..core.values import Json, as_text, dig
from .differences import describe
from .prompts import PromptPart, Prompts
from .sizes import Sizes
from .trial import Outcome


def outline(outcome: Outcome, prompts: Prompts, sizes: Sizes) -> Json:
    """Return a request as it was sent, block by block, with each block's size and what the budget did to it.

    Each block is the app's own ("kept"), one that was "shortened", or a "note" of the budget's.

    A shortened result has `new_lines`: the positions of the lines that the whole result lacks.
    """
    turn, sent, row = outcome.turn, outcome.prompt, outcome.row
    own = set(turn.prompt.keys)
    tokens = sizes.of(sent)
    results = {part.call_key: part for part in turn.prompt.history if part.call_key}
    entries = []
    for part, size in zip(sent.history, tokens[sent.messages_start :], strict=True):
        name, excerpt = describe(prompts, part)
        if part.key in own:
            state = "kept"
        elif part.type == "text" and part.owner == "user":
            state = "note"
        else:
            state = "shortened"
        text = "" if state == "kept" else _text_of(prompts, part)
        entry = {"state": state, "name": name, "excerpt": excerpt, "tokens": size, "text": text}
        if state == "shortened" and (whole := results.get(part.call_key)):
            lines = set(_text_of(prompts, whole).splitlines())
            entry["tokens_given"] = sizes.of_keys([whole.key], sent.model)[0]
            entry["new_lines"] = [at for at, line in enumerate(text.splitlines()) if line not in lines]
        entries.append(entry)
    return {
        "request": turn.number,
        "tokens_given": sum(sizes.of(turn.prompt)),
        "tokens_sent": row.usage.total_input_tokens,
        "head_tokens": sum(tokens[: sent.messages_start]),
        "marks": [f"{mark.kind}: {mark.summary}" for mark in row.findings],
        "blocks": entries,
    }


def _text_of(prompts: Prompts, part: PromptPart) -> str:
    """Return a part's text. Media inside a result are shown by their type, such as "[image]"."""
    block = prompts.content(part.key)
    content = block.get("text", block.get("content"))
    if type(content) is list:
        return "\n".join(str(dig(each, ("text",)) or f"[{dig(each, ('type',))}]") for each in content)
    return content if type(content) is str else as_text(block)
