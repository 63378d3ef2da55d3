"""A format's own validity rules, which are checked on the request as it is sent. Each finds and repairs."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...core.errors import Fault, RequestError, format_path
from ...core.values import Json, as_text, dig, digest, put
from ...specs.blocks import path
from .codecs import to_json

if TYPE_CHECKING:
    from .format import NativeFormat

# Takes a part and those kept before it. Returns what is wrong, and what to keep in place of them all.
PartCheck = Callable[[Json, list[Json]], tuple[str, list[Json]] | None]


class Validity:
    """One run of the rules over a request's messages. The request itself is never changed."""

    def __init__(self, format: "NativeFormat", request: Json, model: str, is_whole: bool = True) -> None:
        """A request that is not whole has no options, so nothing is known of its tools."""
        self.messages: list[Any] = request["messages"]
        self.faults: list[Fault] = []
        self._unrepaired: list[Fault] = []
        table = self._table = format.table
        self._request, self._is_whole, self._prose = request, is_whole, format.specs.prose.prose
        self._rules = {
            id: rule
            for id, rule in table.get("rules", {}).items()
            if not ("except_models" in rule and re.search(rule["except_models"], model.lower()))
        }
        self._nested = path(table.get("nested"))
        # The parts by kind, each with its message's position.
        self._parts: dict[str, list[tuple[int, Json]]] | None = None
        self._id = ""

    def repaired(self) -> Json:
        """Return the request with its faults repaired, or raise."""
        for id in self._rules:
            self._run(id)
        if self._unrepaired:
            raise RequestError(self._unrepaired)
        return {**self._request, "messages": self.messages}

    def lint(self) -> list[Fault]:
        """Return the violations. No rule sees another's repairs, so the paths are those of the request."""
        for id in self._rules:
            self._run(id)
            self._replace(self._request["messages"])
        return self.faults

    def _run(self, id: str) -> None:
        """Run the method that the rule's `check` names. It reports violations and repairs `messages`."""
        self._id, rule = id, self._rules[id]
        getattr(self, f"_{rule['check']}")(rule)

    def _report(self, problem: str, *steps: str | int, repaired: bool = True) -> None:
        """Note a violation of the rule that is running, at the path `steps`."""
        fault = Fault(self._id, format_path(steps), problem, self._rules[self._id]["remedy"])
        self.faults.append(fault)
        self._unrepaired += [] if repaired else [fault]

    def _replace(self, messages: list[Any]) -> None:
        """Use these messages from now on, and drop the index of the old ones' parts."""
        if messages is not self.messages:
            self.messages, self._parts = messages, None

    # Rules about the order of messages

    def _alternating(self, rule: Json) -> None:
        """Merge neighbouring messages that have the same role."""
        done: list[Json] = []
        for at, message in enumerate(self.messages):
            if done and message["role"] == done[-1]["role"]:
                self._report(f"is a second {message['role']} message in a row", "messages", at)
                done[-1] = {**done[-1], "content": [*done[-1]["content"], *message["content"]]}
            else:
                done.append(message)
        self._replace(done if len(done) < len(self.messages) else self.messages)

    def _results_follow(self, rule: Json) -> None:
        """Move each tool result up, to follow its call and the results before it."""
        done: list[Any] = []
        end = 0  # of the latest calls and the results that follow them
        for at, message in enumerate(self.messages):
            if _field(message, "role") == rule["role"] and end:
                if end < len(done):
                    self._report("does not directly follow its call", "messages", at)
                done.insert(end, message)
                end += 1
            else:
                done.append(message)
                end = len(done) if _field(message, rule["calls"]) else end
        self._replace(done)

    # Rules about parts

    def _pattern(self, rule: Json) -> None:
        """Rename each name or id that is too long or has forbidden characters.

        An id gets a hash of the old one, to stay unique. A tool's definition is reported, but not renamed.
        """
        allows = re.compile(f"[{rule['characters']}]{{1,{rule['longest']}}}").fullmatch
        fields = {path(field)[0]: path(field) for field in rule["fields"]}

        def check(part: Json, kept: list[Json]) -> tuple[str, list[Json]] | None:
            steps = fields[_kind(part)]
            value = dig(part, steps)
            if type(value) is not str or (allows(value) and "  " not in value):
                return None
            name = " ".join(re.sub(f"[^{rule['characters']}]", "-", value).split()) or "unnamed"
            name = name[: rule["longest"] - 7].rstrip() + f"-{digest(value)[:6]}" * rule.get("is_id", False)
            return f"has the {steps[-1]} {value!r:.80}, which is not allowed", [*kept, put(part, steps, name)]

        self._rewrite([*fields], check, nested=True, is_suspect=lambda part: check(part, []))
        tools = path(self._table["tools"])
        for at, tool in enumerate(dig(self._request, tools) or ()):
            if _kind(tool) in fields and (found := check(tool, [])):
                self._report(found[0], *tools, at, repaired=False)

    def _unique(self, rule: Json) -> None:
        """Add a number to each name that an earlier part has already used."""
        steps, seen = path(rule["fields"][0]), set()

        def check(part: Json, kept: list[Json]) -> tuple[str, list[Json]] | None:
            name = dig(part, steps)
            if type(name) is not str:
                return None
            new, number = name, 1
            while new in seen:
                new = f"{name[:190].rstrip()} ({(number := number + 1)})"
            seen.add(new)
            return None if new == name else (f"repeats the name {name!r}", [*kept, put(part, steps, new)])

        self._rewrite([steps[0]], check, nested=True)

    def _not_blank(self, rule: Json) -> None:
        """Drop empty texts, and those of white space unless they follow a part in `except_after`."""

        def check(part: Json, kept: list[Json]) -> tuple[str, list[Json]] | None:
            text = str(part[_kind(part)])
            if (text and not text.isspace()) or (text and kept and _kind(kept[-1]) in rule["except_after"]):
                return None
            return "is empty, or white space alone", kept

        self._rewrite(rule["parts"], check, is_suspect=lambda part: check(part, []))

    def _not_after(self, rule: Json) -> None:
        """Move a part up until it follows none of the kinds in `after`. Drop it if it would be first."""

        def check(part: Json, kept: list[Json]) -> tuple[str, list[Json]] | None:
            at = len(kept)
            while at and _kind(kept[at - 1]) in rule["after"]:
                at -= 1
            if kept and at == len(kept):
                return None
            problem = f"directly follows a {_kind(kept[-1])}" if kept else "is first in its list"
            return problem, [*kept[:at], part, *kept[at:]] if at and kept[at - 1] != part else kept

        self._rewrite(rule["parts"], check)

    def _needs_beside(self, rule: Json) -> None:
        """Add the rule's `add` part to each message that has one of its `parts` but none like `add`."""
        needed = _kind(rule["add"])
        for at in self._holding(rule["parts"]):
            parts = self.messages[at]["content"]
            kinds = list(map(_kind, parts))
            first = next((place for place, kind in enumerate(kinds) if kind in rule["parts"]), None)
            if first is not None and needed not in kinds:
                self._report(f"has no {needed} beside it", "messages", at, "content", first)
                self._set_content(at, [*parts[:first], dict(rule["add"]), *parts[first:]])

    def _needs_tools(self, rule: Json) -> None:
        """Turn calls and results into text if the request defines no tools.

        Defining the tools instead would let the model call them.
        """
        if not self._is_whole or dig(self._request, path(self._table["tools"])):
            return

        def check(part: Json, kept: list[Json]) -> tuple[str, list[Json]]:
            held = dig(part, self._nested) or []
            head = put(part, self._nested, []) if held else part
            texts = [self._text(as_text(to_json(head)))]
            texts += [
                each if _kind(each) in rule["keep"] else self._text(as_text(to_json(each))) for each in held
            ]
            return f"needs tools in `{self._table['tools']}`", [*kept, *texts]

        self._rewrite(rule["parts"], check)

    def _at_most(self, rule: Json) -> None:
        """Report each message that has more than `most` of the rule's parts. There is no repair."""
        for at in self._holding(rule["parts"]):
            count = sum(_kind(part) in rule["parts"] for part in self.messages[at]["content"])
            if count > rule["most"]:
                problem = f"has {count} of {rule['parts'][0]}; the limit is {rule['most']}"
                self._report(problem, "messages", at, repaired=False)

    def _rewrite(
        self,
        kinds: list[str],
        check: PartCheck,
        nested: bool = False,
        is_suspect: Callable[[Json], object] = bool,
    ) -> None:
        """Run `check` on the parts of these kinds, report what it finds, and apply its repairs.

        Only messages with a part for which `is_suspect` holds are visited. `nested` also looks inside
        results.
        """

        def rewritten(parts: list[Json], *steps: str | int) -> list[Json]:
            kept: list[Json] = []
            for at, part in enumerate(parts):
                if _kind(part) in kinds and (found := check(part, kept)):
                    self._report(found[0], *steps, at)
                    kept = found[1]
                elif nested and (held := dig(part, self._nested)):
                    kept.append(put(part, self._nested, rewritten(held, *steps, at, *self._nested)))
                else:
                    kept.append(part)
            return kept

        nested = nested and self._nested[0] not in kinds
        for at in self._holding(kinds, is_suspect):
            before = len(self.faults)
            parts = rewritten(self.messages[at]["content"], "messages", at, "content")
            if len(self.faults) > before:
                self._set_content(at, parts or [self._text("[no message]")])

    def _set_content(self, at: int, parts: list[Json]) -> None:
        self._replace(
            [*self.messages[:at], {**self.messages[at], "content": parts}, *self.messages[at + 1 :]]
        )

    def _holding(self, kinds: list[str], is_suspect: Callable[[Json], object] = bool) -> list[int]:
        """Return the positions of the messages that hold a suspect part of these kinds, at any depth."""
        if self._parts is None:
            self._parts, holder = defaultdict(list), self._nested[0]
            for at, message in enumerate(self.messages):
                for part in message["content"]:
                    for each in (part, *(dig(part, self._nested) or ())) if holder in part else (part,):
                        for kind in each:
                            self._parts[kind].append((at, each))
        return sorted({at for kind in kinds for at, part in self._parts[kind] if is_suspect(part)})

    def _text(self, text: str) -> Json:
        return {self._prose: text}


def _kind(part: Json) -> str:
    """Return a Converse part's type, which is its first key."""
    for kind in part:
        return kind
    return ""


def _field(message: Any, name: str) -> Any:
    """Return a field of a message, which may be a dict or one of the SDK's reply objects."""
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)
