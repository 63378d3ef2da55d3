"""The fixtures of `refusals.yaml`: checking them, and drafting one from an error that a server sent."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import TokenBudgetError
from ..core.values import Json, dig, omit
from ..formats.anthropic.errors import Rejection, read_rejection, signs_in
from ..logs.readers import Sample
from ..specs import Specs
from ..specs.files import schema, shipped
from ..specs.validation import validate
from ..specs.yaml_reading import read_guarded

DRAFT_CAUSE = "todo"

# The fields of a Rejection that a fixture states: from `cause` up to `status`.
_STATED_FIELDS = Rejection._fields[Rejection._fields.index("cause") : Rejection._fields.index("status")]
_MIN_WORDING_LENGTH, _MAX_WORDING_LENGTH = 6, 120
_MAX_GAPS = 4  # the schema allows no more `...` in a wording
_PATH_PREFIX = re.compile(r"^\S*[.\[/]\d\S*: ")  # such as "messages.2.content.0: "
_VARIABLE_PART = re.compile(r"(?:\s*(?:[\w.,-]*\d[\w-]*|[{}]|\.\.\.+))+\s*")  # numbers, ids and braces
_WRAPPED_MESSAGE = re.compile(r'"message": ?"([^"]+)')  # a gateway quotes the server's error as JSON


def rejection_problems(specs: Specs, folders: Sequence[Path] = ()) -> Iterator[str]:
    """Yield a line for each error that is misread, each draft, and each wording or code with no fixture.

    `folders` are the `fixtures` folders to look in; the default is the shipped one.
    """
    matched = set()
    for path, expected in _fixtures(folders or [shipped("fixtures")]):
        rejection = read_rejection(specs, expected["error"], expected.get("status"))
        matched.add(rejection.sign)
        actual = _facts(rejection)
        for key in _STATED_FIELDS:
            if actual.get(key) != expected.get(key):
                error = f"{expected['error']!r:.80}"
                yield f"{path}: {error}: `{key}` is {actual.get(key)!r}, not {expected.get(key)!r}."
                break
    for sign in signs_in(specs):
        if sign.entry["cause"] == DRAFT_CAUSE:
            yield f"refusals.yaml: `{sign.name}` is a draft. Give it and its fixture a `cause`."
        if sign.name not in matched:
            yield f"refusals.yaml: `{sign.name}` matches no fixture best. Add one in fixtures/refusals."
        for type in set(sign.entry.get("blocks", ())) - specs.blocks.keys():
            yield f"refusals.yaml: `{sign.name}` blames the block `{type}`, which has no spec. Correct it."


def error_in(sample: Sample) -> Json | None:
    """Return the error that a sample's response or stream holds, without its request id."""
    bodies: list[Any] = [sample.parts.get("response"), *sample.parts.get("stream", ())]
    return next(({"error": body["error"]} for body in bodies if dig(body, ("error",))), None)


def draft_entry(error: Json, status: int | None, specs: Specs) -> str:
    """Return YAML to append to `refusals.yaml`. It is empty if a status, code or wording matches already."""
    rejection = read_rejection(specs, error, status)
    lists = (entry.get(key, ()) for entry in specs.refusals for key in ("statuses", "codes", "wordings"))
    if any(rejection.sign in map(str, listed) for listed in lists):
        return ""
    message = error["error"].get("message") if type(error["error"]) is dict else error["error"]
    return _yaml([{"cause": DRAFT_CAUSE, "wordings": [_wording(str(message or ""))]}])


def draft_fixture(error: Json, status: int | None, specs: Specs) -> str:
    """Return a fixture, as YAML, that expects whatever the specs now read from an error."""
    facts = _facts(read_rejection(specs, error, status))
    keys_of_error = schema("refusal-fixtures")["items"]["properties"]["errors"]["items"]["properties"]
    case = {"error": error, **({"status": status} if status else {})}
    case |= {key: value for key, value in facts.items() if key in keys_of_error}
    return "# Captured from a server.\n\n" + _yaml([{"means": omit(facts, *case), "errors": [case]}])


def _wording(message: str) -> str:
    """Return the start of a message, with `...` for the parts that differ from one request to the next."""
    innermost = [message, *_WRAPPED_MESSAGE.findall(message)][-1]
    parts = _VARIABLE_PART.split(_PATH_PREFIX.sub("", " ".join(innermost.split())))
    fixed_parts = [part for part in parts if re.search(r"\w", part)]
    wording = " ... ".join(fixed_parts[: _MAX_GAPS + 1])[:_MAX_WORDING_LENGTH].strip(" .,:")
    if len(wording) < _MIN_WORDING_LENGTH:
        raise TokenBudgetError(
            f"the error's message, {message!r:.80}, has too few words to recognise it by. "
            "Add its code or its status to refusals.yaml by hand"
        )
    return wording


def _facts(rejection: Rejection) -> Json:
    """Return all that was read from an error, in the form that a fixture states it."""
    facts = {key: getattr(rejection, key) for key in _STATED_FIELDS}
    return {key: list(value) if type(value) is tuple else value for key, value in facts.items() if value}


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, width=110, allow_unicode=True)


def _fixtures(folders: Sequence[Path]) -> Iterator[tuple[Path, Json]]:
    """Yield each error in the fixtures, merged with what its group says it means, and its file."""
    for path in (path for folder in folders for path in sorted(folder.glob("refusals/*.y*ml"))):
        groups = read_guarded(path)
        validate("refusal-fixtures", groups, path)
        for group in groups:
            yield from ((path, group["means"] | omit(error, "via")) for error in group["errors"])
