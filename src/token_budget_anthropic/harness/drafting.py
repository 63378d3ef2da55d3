"""Guessing a block type's spec from samples of it, or adding to a spec what the samples show it lacks."""

import re
from contextlib import suppress
from typing import Any

import yaml

from ..core.values import Json, dig, omit
from ..formats.anthropic.stream import guessed_steps
from ..specs import Specs

Path = tuple[str, ...]

_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_BASE64 = re.compile(r"(data:[^,]*,)?[A-Za-z0-9+/\r\n]{1000,}=*\s*")
_ENCRYPTED_FIELD = re.compile("encrypted|signature")
_GUESSED_RATE = {"tokens": 1, "per": 500, "otherwise": 2000}
_LAST_TODO = "Delete `todo`."


def draft_spec(
    blocks: list[Json], roles: list[str], answered: list[object], deltas: Json, specs: Specs
) -> str:
    """Return the YAML of a draft spec, guessed from sample blocks of one type.

    `answered` are the ids of the calls that have a result from the app, which marks them as client calls.
    """
    keys = dict.fromkeys(key for block in blocks for key in block if key not in ("type", "cache_control"))
    link = _guess_link(blocks, answered, specs) if roles == ["assistant"] else {}
    ids = {trait["id"]: {"type": "string", "required": True} for trait in link.values()}
    holds = next(filter(None, map(nested_path, blocks)), ())
    encrypted = [
        key for key in keys if _ENCRYPTED_FIELD.search(key) and _field_spec(blocks, key) == {"type": "string"}
    ]
    media = next(filter(None, (base64_path(omit(block, *encrypted), skip=holds) for block in blocks)), ())
    counted_fields = [
        key for key in keys if key and "." not in key and key not in (*ids, *holds[:1], *media[:1])
    ]
    cost = {key: "sealed" if key in encrypted else "text" for key in counted_fields}
    spec = {
        "format": 2,
        "type": blocks[0]["type"],
        "summary": "TODO",
        "roles": roles,
        "fields": {key: _field_spec(blocks, key) for key in keys} | ids,
    }
    todo = ["Write its summary.", "Mark the required fields.", "Keep in `cost` only what the model reads."]
    if media:
        todo.append("Correct `rate`, which is a guess.")
    extras = {
        "holds": ".".join(holds),
        **link,
        "cost": cost | ({".".join(holds): "content"} if holds else {}),
        "rate": {"of": ".".join(media), **_GUESSED_RATE} if media else None,
        "deltas": deltas,
        "todo": [*todo, _LAST_TODO],
    }
    return _yaml(spec | {key: value for key, value in extras.items() if value})


def amend_spec(text: str, blocks: list[Json], names: list[str], deltas: Json) -> str:
    """Return a spec's YAML with more fields and deltas. Its layout and comments stay where they can."""
    spec = yaml.safe_load(text)
    fields = {name: _field_spec(blocks, name) for name in names}
    todo = [f"Check the type of `{name}`, and add it to `cost` if the model reads it." for name in names]
    todo += [f"Check what `{name}` does." for name in deltas]
    added: Json = {"deltas": spec.get("deltas", {}) | deltas} if deltas else {}
    added["todo"] = [item for item in spec.get("todo", ()) if item != _LAST_TODO] + todo + [_LAST_TODO]
    amended = spec | {"fields": spec["fields"] | fields} | added
    # Try to insert lines into the text, which keeps its comments. If that goes wrong, write it afresh.
    text = text.rstrip() + "\n"
    fields_section = re.search(r"^fields:.*\n(?:(?P<indent> +).*\n)+", text, re.M)
    if fields_section and not added.keys() & spec.keys():
        lines = "".join(
            f"{fields_section['indent']}{line}\n" for line in _yaml(fields).splitlines() if fields
        )
        edited = text[: fields_section.end()] + lines + text[fields_section.end() :] + _yaml(added)
        with suppress(yaml.YAMLError):
            if yaml.safe_load(edited) == amended:
                return edited
    return _yaml(amended)


def draft_deltas(events: list[Json], name: str, specs: Specs) -> Json:
    """Return specs for the new deltas that a stream sends to blocks of this type."""
    starts: dict[int, Json] = {}
    deltas: Json = {}
    for event in events:
        if event["type"] == "content_block_start":
            starts[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta" and event["delta"]["type"] not in specs.deltas:
            block, delta = starts[event["index"]], event["delta"]
            as_if_new = {**block, "type": ""}  # the library guesses only for a block with no spec
            for step in guessed_steps(delta, as_if_new, specs) if block["type"] == name else ():
                if step.op != "ignore":
                    into = {"into": step.into} if step.into != step.field else {}
                    deltas.setdefault(delta["type"], {})[step.field] = {"op": step.op, **into}
    return deltas


def nested_path(block: Json) -> Path:
    """Guess where a block holds others: in `content`, or in a list whose items all have a type."""
    paths: list[Path] = [("content",), ("content", "content"), ("source", "content")]
    paths += [(key,) for key, value in block.items() if type(value) is list and key != "citations"]
    # A spec writes a path with dots, so no key in it can be empty or have one.
    writable = (path for path in paths if all(path) and "." not in "".join(path))
    return next((path for path in writable if nested(block, path)), ())


def nested(block: Json, path: Path) -> list[Json]:
    """Return the blocks at a path. The list is empty if anything there has no `type`."""
    value = dig(block, path) if path else None
    items: list[Any] = value if type(value) is list else [value]
    return items if all(type(dig(item, ("type",))) is str for item in items) else []


def base64_path(value: Any, at: Path = (), skip: Path = ()) -> Path:
    """Return the path of the first base64 data in a value, or () if there is none.

    `at` is the path of the value itself. Nothing under the path `skip` is searched.
    """
    if type(value) is str:
        return at if _BASE64.fullmatch(value) else ()
    if type(value) is not dict or (skip and at == skip):
        return ()
    if value.get("type") == "base64" and type(value.get("data")) is str:
        return (*at, "data")
    paths = (base64_path(item, (*at, key), skip) for key, item in value.items() if key and "." not in key)
    return next(filter(None, paths), ())


def _yaml(spec: Json) -> str:
    """Write each innermost list or mapping on one line, but `todo` with an item a line."""
    return "".join(
        yaml.safe_dump({key: value}, sort_keys=False, width=110, default_flow_style=_flow_style(key, value))
        for key, value in spec.items()
    )


def _flow_style(key: str, value: Any) -> bool | None:
    """Return PyYAML's `default_flow_style` for a top-level key: None puts innermost values on one line."""
    return None if type(value) in (dict, list) and key != "todo" else False


def _field_spec(blocks: list[Json], key: str) -> Json:
    """Return the spec of a field, with the JSON types that it has in these blocks."""
    types = sorted({_TYPE_NAMES[type(block[key])] for block in blocks if block.get(key) is not None})
    return {"type": types if len(types) > 1 else types[0]} if types else {}


def _guess_link(blocks: list[Json], answered: list[object], specs: Specs) -> Json:
    """Guess whether blocks are tool calls or results. Return the spec's `calls` or `answers`, or {}."""
    is_result = specs.unknown.answer_id in blocks[0]
    key = specs.unknown.answer_id if is_result else specs.unknown.call_id
    ids = [block.get(key) for block in blocks]
    is_client_call = not is_result and ids[0] in answered
    if is_result or is_client_call or "input" in blocks[0]:
        longest_prefix_first = sorted(specs.links.items(), key=lambda item: -len(item[1].prefix))
        for name, link in longest_prefix_first:
            if link.client == is_client_call and all(type(id) is str and link.allows(id) for id in ids):
                return {"answers" if is_result else "calls": {"link": name, "id": key}}
    return {}
