"""Lists what the installed SDK has and the specs lack, and what we send that the SDK's types do not allow.

Usage: python scripts/check_drift.py [SPEC_FOLDER...]
"""

import sys
from collections import abc
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import anthropic
import typing_extensions
from anthropic.types import beta
from typing_extensions import is_typeddict

from token_budget_anthropic import load_specs
from token_budget_anthropic.harness.fixtures import find_fixtures, run_fixture
from token_budget_anthropic.harness.invariants import blocks_in

NOT_IN_THE_SDK = {"abort_reason"}  # real replies hold these, and the SDK sends them back as they came

get_type_hints = cache(typing_extensions.get_type_hints)


def options(hint):
    """Return the members of a union, or the hint alone."""
    if get_origin(hint) is Annotated:
        return options(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [option for member in get_args(hint) for option in options(member)]
    return [hint]


def fields_of(model):
    if is_typeddict(model):
        return get_type_hints(model)
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def sdk_types(*unions):
    """Return the fields of each `type` in these unions."""
    found = {}
    for model in (option for union in unions for option in options(union)):
        fields = fields_of(model)
        found.setdefault(get_args(fields["type"])[0], set()).update(fields.keys() - {"type", "cache_control"})
    return found


def missing(specs):
    in_results = get_args(options(get_type_hints(beta.BetaToolResultBlockParam)["content"])[1])[0]
    blocks = sdk_types(beta.BetaContentBlockParam, beta.BetaContentBlock, in_results)
    ours = {name: set(spec.fields) for name, spec in specs.blocks.items()}
    our_deltas = {name: {step.field for step in steps} for name, steps in specs.deltas.items()}
    for kind, theirs, known in (
        ("block", blocks, ours),
        ("delta", sdk_types(beta.BetaRawContentBlockDelta), our_deltas),
    ):
        for name, fields in sorted(theirs.items()):
            if name not in known:
                yield f"{kind} {name} has no spec"
            else:
                yield from (
                    f"{kind} {name} lacks the field {field}" for field in sorted(fields - known[name])
                )


def allowed(value, hint):
    """Tell whether a JSON value is of one of the SDK's request types, with no key to spare."""
    origin = get_origin(hint)
    if options(hint) != [hint]:
        return any(allowed(value, option) for option in options(hint))
    if origin is Literal:
        return value in get_args(hint)
    if is_typeddict(hint):
        fields, marked = get_type_hints(hint), get_type_hints(hint, include_extras=True)
        required = {name for name, field in marked.items() if "Required[" in str(field)[:30]}
        keys = value.keys() - NOT_IN_THE_SDK if isinstance(value, dict) else None
        known = keys is not None and required <= keys <= fields.keys()
        return known and all(allowed(value[key], fields[key]) for key in keys)
    if origin in (abc.Iterable, abc.Sequence, list):
        return isinstance(value, list) and all(allowed(item, get_args(hint)[0]) for item in value)
    return hint is Any or isinstance(value, origin or (NoneType if hint is None else hint))


@cache
def sdk_fields():
    """Return the field names of everything in the SDK that has a `type`, by that type."""
    found = {}
    for model in vars(beta).values():
        if is_typeddict(model) or hasattr(model, "model_fields"):
            fields = fields_of(model)
            for name in get_args(fields.get("type")):
                found.setdefault(name, set(NOT_IN_THE_SDK)).update(fields)
    return found


def is_newer_than_sdk(fixture, specs):
    """Tell whether a fixture has a block type, field or delta that the specs know, and the SDK does not."""
    blocks = blocks_in(run_fixture(fixture, specs).sent, specs)
    used = [
        (b["type"], b.keys() & specs.blocks[b["type"]].fields) for b in blocks if b["type"] in specs.blocks
    ]
    events = fixture.body if fixture.part == "stream" else ()
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    used += [(delta["type"], delta.keys()) for delta in deltas if delta["type"] in specs.deltas]
    return any(name not in sdk_fields() or fields - sdk_fields()[name] for name, fields in used)


def sdk_can_judge(fixture, specs):
    """A captured sample may be one that the API refused, so only authored ones are held to the SDK."""
    authored = fixture.sample.fixture["origin"] == "authored"
    ordinary = not fixture.expect.keys() & {"error", "unlisted"}
    return authored and ordinary and not is_newer_than_sdk(fixture, specs)


def disallowed(specs, fixtures):
    """Yield a line for each message that we would send, and that the SDK's request types do not allow."""
    known = sdk_types(beta.BetaContentBlockParam)
    for fixture in (fixture for fixture in fixtures if sdk_can_judge(fixture, specs)):
        for at, message in enumerate(run_fixture(fixture, specs).sent):
            blocks = message["content"] if isinstance(message["content"], list) else ()
            if all(block["type"] in known for block in blocks) and not allowed(
                message, beta.BetaMessageParam
            ):
                yield f"fixture {fixture.id}: messages[{at}] does not match the SDK's request types"


if __name__ == "__main__":
    specs = load_specs(*sys.argv[1:])
    problems = [*missing(specs), *disallowed(specs, find_fixtures())]
    print("\n".join(problems) or f"The specs cover anthropic {anthropic.__version__}.")
    sys.exit(1 if problems else 0)
