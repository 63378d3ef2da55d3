"""What the library does with one block. This is observed by experiment, so that it can test the spec."""

from collections.abc import Iterator
from functools import cached_property

from ... import TokenBudget, from_anthropic_response, to_anthropic_messages
from ...core.errors import TokenBudgetError
from ...core.values import Json, omit
from ...specs import Specs
from ..diffs import differences, render
from ..invariants import blocks_in
from ..results import Result
from .conversations import cut_problems
from .outcomes import MODELS, faults, tokens
from .trials import changed, path_of

KEYS = ("roles", "fields", "ids", "by_itself", "cacheable", "counted", "tokens")

_CACHE_MARKER_RULE = "cache-4"  # the lint rule that a marker on an uncacheable block breaks
_EXAMPLE_VALUES = {"string": "x", "integer": 1, "number": 0.5, "boolean": True, "array": [], "object": {}}


class Behaviour:
    """What the library is observed to do with one block, in the terms of a fixture's `behaviour`.

    `faults` and each of `KEYS` is an attribute, which `spec/schemas/fixture.json` describes.
    """

    def __init__(self, block: Json, conversation: Json, specs: Specs, stated: Json) -> None:
        self._block, self._conversation, self._specs, self._stated = block, conversation, specs, stated
        self._text = specs.text("Go on.")

    @cached_property
    def roles(self) -> list[str]:
        roles = [role for role in ("system", "user", "assistant") if self._is_allowed_in(role)]
        return [*roles, "result"] if self._is_allowed_in_a_result() else roles

    @cached_property
    def fields(self) -> Json:
        spec = self._specs.blocks.get(self._block["type"], self._specs.unknown)
        return {name: self._describe_field(name) for name in self._stated.get("fields", spec.fields)}

    @cached_property
    def ids(self) -> dict[str, str]:
        """The fields that hold ids, each with its required prefix.

        A field holds an id if lint rejects a space in it. Its prefix is the shortest that lint accepts.
        """
        prefixes = sorted({link.prefix for link in self._specs.links.values()}, key=len)

        def allowed(name: str, id: str) -> bool:
            return "id" not in self._faults_alone({**self._block, name: id})

        names = [name for name, value in omit(self._block, "type").items() if type(value) is str]
        return {
            name: next((prefix for prefix in prefixes if allowed(name, f"{prefix}A1")), "")
            for name in names
            if not allowed(name, "a b")
        }

    @cached_property
    def by_itself(self) -> list[str]:
        """The lint rules that it breaks as the only block of a message."""
        return self._faults_alone(self._block)

    @cached_property
    def cacheable(self) -> bool:
        marked = {**self._block, "cache_control": {"type": "ephemeral"}}
        at = path_of(self._block, self._conversation)
        return _CACHE_MARKER_RULE not in faults(
            changed(self._conversation, {"set": {at: marked}}), self._specs
        )

    @cached_property
    def counted(self) -> list[str]:
        """The fields that change the token count when they are emptied."""
        block = self._block
        full_count = self._tokens(MODELS[-1], block)
        emptied = {name: {**block, name: type(block[name])()} for name in omit(block, "type")}
        return sorted(name for name in emptied if self._tokens(MODELS[-1], emptied[name]) != full_count)

    @cached_property
    def tokens(self) -> Json:
        models = self._stated.get("tokens", MODELS)
        return {model: self._tokens(model, self._block) - self._tokens(model) for model in models}

    @cached_property
    def faults(self) -> list[str]:
        return faults(self._conversation, self._specs)

    def _faults_alone(self, block: Json) -> list[str]:
        """Return the lint rules that a block breaks when it is alone in a message, mid-conversation."""
        role = next((role for role in reversed(self.roles) if role != "result"), None)
        after = "user" if role == "assistant" else "assistant"
        turns = [("user", self._text), (role, block), (after, self._text), ("user", self._text)]
        messages = [{"role": role, "content": [block]} for role, block in turns]
        return faults({"messages": messages}, self._specs) if role else []

    def _is_allowed_in(self, role: str) -> bool:
        messages = [{"role": "user", "content": [self._text]}, {"role": role, "content": [self._block]}]
        return not {"role", "shape"} & set(faults({"messages": messages}, self._specs))

    def _is_allowed_in_a_result(self) -> bool:
        """Tell whether it survives in a tool result. A block that may not be there is sent as JSON text."""
        message = {
            "role": "tool",
            "tool_call_id": "call",
            "content": [self._specs.answer("call", [self._block])],
        }
        sent = to_anthropic_messages([message], specs=self._specs)["messages"]
        return self._block in blocks_in(sent, self._specs)

    def _describe_field(self, name: str) -> str:
        """Try each JSON type in a field, and return what was accepted, such as "optional string"."""
        kinds = [
            kind for kind, value in _EXAMPLE_VALUES.items() if self._round_trip({**self._block, name: value})
        ]
        if kinds == list(_EXAMPLE_VALUES):
            kinds = ["any"]
        elif "number" in kinds:
            kinds.remove("integer")
        if not self._round_trip(omit(self._block, name)):
            return f"required {' or '.join(kinds)}"
        keeps_null = name in self._round_trip({**self._block, name: None})
        return f"optional {' or '.join(kinds)}{'' if keeps_null else ', never null'}"

    def _round_trip(self, block: Json) -> Json:
        """Store a block as a reply, and return it as it would be sent back, or {} if it is rejected."""
        try:
            reply = from_anthropic_response({"content": [block]}, TokenBudget(specs=self._specs))
        except TokenBudgetError:
            return {}
        stored: Json = to_anthropic_messages([reply])["messages"][0]["content"][0]
        return stored

    def _tokens(self, model: str, *blocks: Json) -> int:
        messages = [{"role": "user", "content": [*blocks, self._text]}]
        return tokens(
            {"model": model, "tools": self._conversation.get("tools"), "messages": messages}, self._specs
        )


def block_of(name: str, conversation: Json, specs: Specs) -> Json | None:
    """Return the block of this type that has most fields."""
    blocks = (block for block in blocks_in(conversation["messages"], specs) if block["type"] == name)
    return max(blocks, key=len, default=None)


def behaviour_failures(stated: Json, conversation: Json, specs: Specs) -> Iterator[Result]:
    """Yield a result for each way in which a block does not behave as a fixture has `stated`."""
    block = block_of(stated["type"], conversation, specs)
    if block is None:
        yield Result("failed", f"expect.behaviour.type: no {stated['type']} block was found in it")
        return
    behaviour = Behaviour(block, conversation, specs, stated)
    for key, expected in {"faults": [], **omit(stated, "type")}.items():
        if found := list(differences(expected, getattr(behaviour, key), ("expect", "behaviour", key))):
            yield Result("failed", "its spec (+) does not do what `expect` says (-)", render(found))
    if not behaviour.faults:
        yield from (Result("failed", problem) for problem in cut_problems(conversation, block, specs))
