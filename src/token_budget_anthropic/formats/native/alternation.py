"""Keeping roles in turn where fitting has made two messages neighbours, as some servers require."""

from typing import TYPE_CHECKING, Any

from ...core.values import Json, omit, unwrap

if TYPE_CHECKING:
    from .format import NativeFormat

_PLACEHOLDER_REPLY = {"role": "assistant", "content": "[no message]"}


def extend_alternating(items: list[Any], new: list[Any], format: "NativeFormat", model_id: str) -> None:
    """Add `new` to `items`, which it did not follow in the app's list.

    Two items of one role are merged. A user's message cannot be merged with a tool's result, and Mistral's
    models reject it after one, so for any family but Claude a placeholder reply goes between them.
    """
    if format.table.get("keeps_alternating") and items and new:
        last, first = unwrap(items[-1]), unwrap(new[0])
        is_claude = not format.specs.model(model_id, None, format.name).is_other_family
        if last["role"] == first["role"] and first["role"] in ("user", "assistant"):
            items[-1], new = _merged(last, first, format, keep_parts=is_claude), new[1:]
        elif (last["role"], first["role"]) == (format.results_role, "user") and not is_claude:
            items.append(dict(_PLACEHOLDER_REPLY))
    items += new


def _merged(earlier: Json, later: Json, format: "NativeFormat", keep_parts: bool) -> Json:
    """Return one item with the content of both. Of any other field that both have, the later one's is kept.

    Plain text becomes one string, which every server takes. Where cache markers are placed, ask to
    `keep_parts`, or the text would differ between requests as a marker came and went.
    """
    if earlier.get("name") != later.get("name"):
        earlier, later = _with_name_in_text(earlier, format), _with_name_in_text(later, format)
    specs, prose = format.specs, format.specs.prose.prose
    parts: list[Json] = []
    for content in filter(None, (earlier.get("content"), later.get("content"))):
        parts += [specs.text(content)] if isinstance(content, str) else map(unwrap, content)
    is_plain_text = all(part.keys() == {"type", prose} for part in parts)
    if is_plain_text and not keep_parts:
        return {**earlier, **later, "content": "\n\n".join(part[prose] for part in parts)}
    return {**earlier, **later, "content": parts}


def _with_name_in_text(item: Json, format: "NativeFormat") -> Json:
    """Move the name of an item's author to the start of its text, as a merged item can have only one."""
    if not item.get("name"):
        return item
    label, content, prose = f"{item['name']}:", item.get("content") or "", format.specs.prose.prose
    if isinstance(content, str):
        content = f"{label} {content}"
    elif type(content[0]) is dict and prose in content[0]:
        content = [{**content[0], prose: f"{label} {content[0][prose]}"}, *content[1:]]
    else:
        content = [format.specs.text(label), *content]
    return {**omit(item, "name"), "content": content}
