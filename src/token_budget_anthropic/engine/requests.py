"""Lint, repair and fit, for users who keep their own list of messages."""

from typing import Any

from ..convert.assemble import assemble
from ..convert.messages import read_body
from ..convert.turn import Turn, load_messages, load_system
from ..core.errors import Fault, InputError, RequestError
from ..core.values import Json, as_text, dig
from ..core.window import finish
from ..counting.counter import Tokenizer, check_tokenizer
from ..counting.meter import Meter
from ..counting.setup import Setup, setup_of
from ..rules import mend
from ..rules.catalogue import REMEDIES
from ..rules.citations import cites_by_position
from ..rules.mending import Mending
from ..rules.surrogates import mend_surrogates
from ..specs import Specs
from .draft import Draft, refuse_unmended
from .fitter import Fitter, without_thinking
from .gauges import Bulk
from .shortlist import Shortlist
from .stateless import first_change, note_sources

_BYTE_MARGIN = 1.25  # for the framing of many tiny blocks


def lint_request(request: Any, *, specs: Specs | None = None) -> list[Fault]:
    """Return what the API would refuse in the request's conversation. Empty if nothing."""
    try:
        body, setup, system, messages = _read(request, specs)
        turns = load_messages(messages, setup.specs)
    except InputError as error:
        return [Fault("shape", error.path, error.problem, REMEDIES["shape"])]
    mending = mend(system + turns, setup)
    _check_limits(mending)
    for key, value in {**(setup.options or {}), "tools": setup.tools}.items():
        if key in body and mend_surrogates(value) is not value:
            mending.report("surrogate", "holds a lone surrogate", key)
    return list(dict.fromkeys(finding.fault() for finding in mending.findings))


def repair_request(request: Any, *, specs: Specs | None = None) -> Json:
    """Return a copy that the API accepts, changed as little as can be. Raise if there is none."""
    body, setup, system, messages = _read(request, specs)
    mending = _repaired(system, load_messages(messages, setup.specs), setup)
    _check_limits(mending)
    refuse_unmended(mending)
    return _written(body, mending)


def fit_request(
    request: Any, window: int | None = None, *, tokenizer: Tokenizer = None, specs: Specs | None = None
) -> Json:
    """Return a mended copy that fits the window, less the request's `max_tokens`.

    It keeps no state, but called on a growing list it cuts seldom and in the same places.
    """
    body, setup, system, messages = _read(request, specs, check_tokenizer(tokenizer))
    limit = setup.room(window, body.get("max_tokens") or 0, names=("window", "max_tokens"))
    binds, meter = _binds(setup), Meter()
    shortlist = Shortlist(messages, setup, limit, binds)
    fitter = Fitter(
        setup, meter, limit, binds, first_change(system, shortlist.loaded), settle=shortlist.settle
    )

    if shortlist.rough_bytes < limit and _too_short_to_count(
        whole := _repaired(system, shortlist.everything(), setup), limit
    ):
        refuse_unmended(whole)
        return _written(body, whole)
    candidates = shortlist.candidates()
    turns = candidates or shortlist.everything()
    if binds and not candidates and shortlist.was_cut_before_restart():
        turns = without_thinking(turns, 0)
    if not candidates and cites_by_position(turns):
        note_sources(turns, after_cuts=fitter.excess(Draft(system + turns, setup)) is not None)
    return _written(body, finish(fitter.fit(system + turns, overfull=bool(candidates))).draft.mending)


def _read(
    request: Any, specs: Specs | None, tokenizer: Tokenizer = None
) -> tuple[Json, Setup, list[Turn], Any]:
    body, system, messages = read_body(request)
    setup = setup_of(body, specs, tokenizer)
    if dig(setup.options, ("thread", "type")) == "continue":
        problem = "continues a thread whose history is on the server, where it cannot be checked or cut"
        raise RequestError([Fault("thread", "thread", problem, REMEDIES["thread"])])
    return body, setup, load_system(system, setup.specs), messages


def _binds(setup: Setup) -> bool:
    """Whether stale thinking is ours to leave out. With `drop_block`, the server does it."""
    behaviour = dig(setup.options, ("thinking", "block_binding", "prefix_mismatch_behavior"))
    return setup.binds and behaviour != "drop_block"


def _repaired(system: list[Turn], turns: list[Turn], setup: Setup) -> Mending:
    if cites_by_position(turns):
        note_sources(turns, after_cuts=False)
    mending = mend(system + turns, setup)
    stale = first_change(system, dict(enumerate(turns)))(mending) if _binds(setup) else None
    return mending if stale is None else mend(system + without_thinking(turns, stale), setup)


def _too_short_to_count(mending: Mending, limit: int) -> bool:
    """A token is at least a byte, so a request of few enough bytes fits whatever it says."""
    setup, bulk = mending.setup, Bulk().extended(mending.system + mending.turns)
    most = _BYTE_MARGIN * (bulk.weight + setup.bytes + setup.overhead) + setup.counter.costs["citations"]
    return most <= limit and not bulk.media and not callable(setup.tokenizer)


def _check_limits(mending: Mending) -> None:
    turns = mending.system + mending.turns
    for gauge in Bulk().extended(turns).gauges(mending.setup, len(mending.turns)):
        used = gauge.of_all(turns)
        if gauge.unit == "bytes" and used > gauge.limit:  # the gauge allows for the most wasteful client
            used = gauge.fixed + len(as_text([turn.wire for turn in turns]).encode())
        if used > gauge.limit:
            problem = f"come to {used:,} {gauge.unit}; the limit is {gauge.limit:,}"
            mending.report("limit", problem, "messages", mended=False)


def _written(body: Json, mending: Mending) -> Json:
    parts = ((turn.role, turn.wire, turn.hints) for turn in mending.system + mending.turns)
    done = {**mend_surrogates(mending.options), **assemble(parts, mending.specs)}
    if body.get("tools") is not None:
        done["tools"] = mend_surrogates(mending.tools)
    return {key: done.get(key) for key in body if key in done or body[key] is None}
