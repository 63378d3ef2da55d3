"""The stand-in server is the judge in other tests, so its cache is checked against the documented rules."""

import pytest
from build import BINDING, MANUAL, A, U, prose, request, res, text, use
from server import Server

SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
TASK = prose(1500)


def usage(server, *messages, model=BINDING, **options):
    figures = server.reply(request(*messages, model=model, **options), [text("Done.")])["usage"]
    return figures["cache_read_input_tokens"], *figures["cache_creation"].values()


def test_nothing_is_cached_without_a_marker_or_under_the_minimum():
    server = Server()
    for _ in range(2):
        assert usage(server, U(TASK)) == (0, 0, 0)
        assert usage(server, U(TASK), model=MANUAL, cache_control=SHORT) == (0, 0, 0)


def test_an_entry_of_any_earlier_request_is_read_by_the_same_model():
    server = Server()
    _, written, _ = usage(server, U(text(TASK, cache_control=SHORT)))
    usage(server, U(prose(1500, "another")), cache_control=SHORT)
    assert usage(server, U(TASK), A("Yes."), U("Go."), cache_control=SHORT)[0] == written > 0
    assert usage(server, U(TASK), model="claude-sonnet-5-6", cache_control=SHORT) == (0, written, 0)


@pytest.mark.parametrize(("marker", "life"), [(SHORT, 300), (LONG, 3600)])
def test_an_entry_lives_on_while_it_is_read(marker, life):
    server, hits = Server(), []
    for pause in (0, life - 1, life - 1, life):
        server.now += pause
        hits.append(bool(usage(server, U(TASK), cache_control=marker)[0]))
    assert hits == [False, True, True, False]


def test_writes_are_split_by_their_life():
    system = [text(TASK, cache_control=LONG)]
    server = Server()
    size = server.size(text(TASK))
    assert usage(server, U(TASK, TASK), system=system, cache_control=SHORT) == (0, 2 * size, size)


@pytest.mark.parametrize(
    ("later", "hit"),
    [
        ([U(*["x"] * 19)], True),
        ([U(*["x"] * 20)], False),
        ([A(*[use(f"t{n}") for n in range(30)]), U(*[res(f"t{n}") for n in range(30)])], True),
    ],
)
def test_a_marker_looks_back_twenty_positions(later, hit):
    server = Server()
    usage(server, U(TASK), cache_control=SHORT)
    assert bool(usage(server, U(TASK), *later, cache_control=SHORT)[0]) is hit
