"""The conformance cases: what any adapter must do with each request fixture."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import lint_request
from ..core.errors import TokenBudgetError
from ..core.values import Json, as_text, omit, plain
from ..specs import Specs, chosen
from .adapters import Adapter, OurAdapter
from .diffs import differences
from .fixtures import Fixture, find_fixtures
from .invariants import conversation_in
from .results import Result, compared

_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4)  # of the conversation's size, as budgets to cut it to


class _NothingCutError(Exception):
    pass


class Case(NamedTuple):
    fixture: Fixture
    specs: Specs

    def __str__(self) -> str:
        return self.fixture.id

    def check(self, adapter: Adapter) -> None:
        """Raise AssertionError unless the adapter is exact here, or does not offer what is needed."""
        result = self.run(adapter)
        if not result.passed:
            raise AssertionError(f"{self.fixture.claim}\n{result.status}: {result.detail}\n{result.diff}")

    def run(self, adapter: Adapter) -> Result:
        checks = {"atomicity": self._atomicity, "pinned": self._pinned, "accounting": self._accounting}
        try:
            if self.fixture.row not in checks:
                return self._round_trip(adapter)
            problem = next(checks[self.fixture.row](adapter), None)
            return Result("failed", problem) if problem else Result("exact")
        except NotImplementedError:
            return Result("n/a")
        except _NothingCutError as error:
            return Result("failed", str(error))
        except TokenBudgetError as error:
            return Result("failed", f"refused: {error}")
        except Exception as error:  # whatever an adapter does is a result
            return Result("errored", f"{type(error).__name__}: {str(error)[:200]}")

    def _round_trip(self, adapter: Adapter) -> Result:
        """Something lost is lossy. A request that the API would now refuse, or a new order, has failed."""
        request = self.fixture.body
        back = conversation_in(adapter.round_trip(plain(request)))
        before, after = self._meaning(request), self._meaning(back)
        result = compared(list(differences(before, after)), "lossy")
        known = {fault.rule for fault in lint_request(request, specs=self.specs)}
        faults = lint_request({**omit(request, "system"), **back}, specs=self.specs)
        if broken := sorted({fault.rule for fault in faults} - known):
            return result._replace(
                status="failed", detail=f"breaks rule {', '.join(broken)}; {result.detail}"
            )
        order = [[as_text(block.get("type")) for block in _blocks(side)] for side in (before, after)]
        if order[0] != order[1] and sorted(order[0]) == sorted(order[1]):
            return result._replace(status="failed", detail="reorders blocks")
        return result

    def _atomicity(self, adapter: Adapter) -> Iterator[str]:
        whole = self._links(self.fixture.body)
        for budget, cut in self._cuts(adapter):
            if not cut["messages"]:
                yield f"cut to {budget} tokens, no message is left"
            for id, blocks in self._links(cut).items():
                if len(blocks) != len(whole.get(id, ())):
                    yield f"cut to {budget} tokens, call {id} is parted from its result"

    def _pinned(self, adapter: Adapter) -> Iterator[str]:
        request = self.fixture.body
        for budget, cut in self._cuts(adapter):
            if self._meaning(cut)["system"] != self._meaning(request)["system"]:
                yield f"cut to {budget} tokens, the system prompt is lost"
            for at in self.fixture.expect.get("pinned", ()):
                pinned = _blocks(self._meaning({"messages": [request["messages"][at]]}))
                if not all(block in _blocks(self._meaning(cut)) for block in pinned):
                    yield f"cut to {budget} tokens, the pinned messages[{at}] is lost"

    def _accounting(self, adapter: Adapter) -> Iterator[str]:
        request = self.fixture.body
        messages, whole = request["messages"], adapter.count(plain(request))
        for key in ("system", "tools"):
            if key in request and adapter.count(plain(omit(request, key))) >= whole:
                yield f"the count leaves out `{key}`"
        sizes = [
            adapter.count(plain({**request, "messages": messages[: at + 1]})) for at in range(len(messages))
        ]
        if sizes != sorted(set(sizes)):
            yield "the count does not grow with each message"
        for budget, cut in self._cuts(adapter):
            if (size := adapter.count({**omit(request, "system"), **cut})) > budget:
                yield f"cut to {budget} tokens, it takes {size} by its own count"

    def _cuts(self, adapter: Adapter) -> Iterator[tuple[int, Json]]:
        """Yield the fixture cut to several budgets. An adapter may refuse the tighter ones."""
        request = self.fixture.body
        try:
            size = adapter.count(plain(request))
        except NotImplementedError:
            size = OurAdapter(self.specs).count(request)
        for share in _SHARES:
            budget = int(size * share)
            try:
                cut = adapter.fit(plain(request), budget, self.fixture.expect.get("pinned", []))
            except TokenBudgetError:
                if share == _SHARES[0]:
                    raise
                return
            yield budget, cut
        if self._meaning(cut)["messages"] == self._meaning(request)["messages"]:
            raise _NothingCutError(f"given {budget} tokens for {size}, it cuts nothing")

    def _links(self, request: Json) -> dict[str, list[Json]]:
        links: dict[str, list[Json]] = {}
        for block in _blocks(self._meaning(request)):
            if (spec := self.specs.blocks.get(block["type"])) and spec.link:
                links.setdefault(block[spec.call_id or spec.answer_id], []).append(block)
        return links

    def _meaning(self, request: Json) -> Json:
        """Return a conversation without the choices of spelling that the API cannot tell apart."""
        turns: list[Json] = []
        for message in request["messages"]:
            content = self._content(message.get("content", []))
            if turns and message.keys() == turns[-1].keys() and message["role"] == turns[-1]["role"]:
                content = turns.pop()["content"] + content
            turns.append({**message, "content": content})
        return {"system": self._content(request.get("system") or []), "messages": turns}

    def _content(self, content: Any) -> list[Json]:
        blocks = []
        for given in [self.specs.text(content)] if type(content) is str else content:
            spec = self.specs.blocks.get(given.get("type"), self.specs.unknown)
            block = {k: v for k, v in given.items() if v is not None and not (k == spec.error and v is False)}
            if spec.answer_id and len(spec.holds) == 1 and type(block.get(spec.holds[0])) in (str, list):
                block[spec.holds[0]] = self._content(block[spec.holds[0]])
            blocks.append(block)
        return blocks


def _blocks(request: Json) -> list[Json]:
    return [block for message in request["messages"] for block in message["content"]]


def cases(specs: Specs | None = None) -> list[Case]:
    """Return one case for each shipped request that an adapter should accept."""
    return [Case(fixture, chosen(specs)) for fixture in find_fixtures() if applies_to_all(fixture)]


def applies_to_all(fixture: Fixture) -> bool:
    return fixture.part == "request" and "error" not in fixture.expect
