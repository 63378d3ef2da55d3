"""Deleting or misdirecting any key of any spec turns `check` red."""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import pytest
import yaml
from conftest import ROOT
from mutants import DELETED, RENAMED, mutants

from token_budget_anthropic import SpecError, specs
from token_budget_anthropic.harness import rejections
from token_budget_anthropic.harness.coverage import corpus_problems
from token_budget_anthropic.harness.fixtures import find_fixtures, run_fixture
from token_budget_anthropic.harness.proofs import proof_failures
from token_budget_anthropic.specs.files import spec_files
from token_budget_anthropic.specs.validation import validate
from token_budget_anthropic.specs.yaml_reading import read_trusted

# The changes that no fixture can notice, and why. This is the only such list.
UNPROVED = {
    "It is a note for readers.": ["*: summary = *", "models: *.source *", "rules: *.remedy = *"],
    "A shipped spec is held to its fixtures in either format.": ["*: format deleted", "*: format = 1"],
    "A model later than any that is listed gets `defaults`, and so do the newest that are listed.": [
        *(f"models: models.{row} deleted" for row in ("opus-5-6", "fable-5-2")),
        *(f"models: models.*.ids.{id} *" for id in ("*-5-6", "haiku-5-5", "*-5-2")),
    ],
    "Only a price depends on it, and prices come from a package.": ["api: options.kept.speed *"],
    "It acts only across requests, which a fixture cannot show. The tests in scenarios/ run such requests.": [
        *(
            f"api: {key}[ .]*"
            for key in ("cache", "resume_tokens", "compacting", "task_budget", "server_edits")
        ),
        "api: options.noted.fallback_credit_token *",
        "rules: refused *",
    ],
    "These are lists of synonyms, for errors in words that nobody has reported yet.": [
        "refusals: *.senses.*"
    ],
    "A sense reads the same errors alike. A listed wording only spares their figures a trial.": [
        "refusals: too-long.codes deleted",
        "refusals: too-long.wordings.* deleted",
    ],
    "Only the `exact` extra reads it, and `check` runs without that.": ["models: tokenizers.*.ctok *"],
}

FILES = spec_files(ROOT / "spec")
SOURCES = {path: read_trusted(path) for _, path in FILES}
FIXTURES = find_fixtures(ROOT / "fixtures/facts") + find_fixtures()


@cache
def likeliest(path):
    """Return the fixtures in the order in which to try them on changes to a file: the slow ones last."""
    return sorted(FIXTURES, key=lambda f: (f.row != path.stem, f.id in ("media-limits", "platforms")))


def compiled(kind, path, document):
    validate(kind, document, path)
    return specs._compile([ROOT / "spec"], lambda _, file: document if file == path else SOURCES[file])


def is_red(kind, path, document):
    """Do what `check` does, but stop at the first fixture that fails, and try that one first next time."""
    try:
        broken = compiled(kind, path, document)
    except SpecError:
        return True
    if kind == "refusals":
        return any(rejections.rejection_problems(broken))
    order, runs = likeliest(path), []
    for at, fixture in enumerate(order):
        runs.append((fixture, trip := run_fixture(fixture, broken)))
        concerns = kind != "block" or fixture.row == path.stem  # a block is proved in its own folder
        if not trip.result.passed or (concerns and any(proof_failures(fixture, trip, broken))):
            order.insert(0, order.pop(at))
            return True
    return any(corpus_problems(runs, broken, broken.blocks))


def is_noticed(mutant):
    return is_red(mutant.kind, mutant.path, mutant.document())


def is_excused(mutant):
    return any(fnmatchcase(str(mutant), pattern) for patterns in UNPROVED.values() for pattern in patterns)


def unnoticed(tried):
    return [str(mutant) for mutant in tried if not is_excused(mutant) and not is_noticed(mutant)]


@pytest.fixture(scope="module", autouse=True)
def unchanged_specs_pass():
    """While a fixture fails anyway, every change would seem to be noticed."""
    for kind in ("api", "refusals"):  # between them, these two run every fixture
        path = dict(FILES)[kind]
        assert not is_red(kind, path, SOURCES[path]), "`token-budget check` fails as it is. Fix that first."


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "path"), FILES, ids=[path.stem for _, path in FILES])
def test_every_change_to_a_spec_is_noticed(kind, path, monkeypatch):
    if kind == "refusals":  # read its fixtures once
        errors = list(rejections._fixtures([ROOT / "fixtures"]))
        monkeypatch.setattr(rejections, "_fixtures", lambda _: errors)
    compiled(kind, path, SOURCES[path])  # or every change would be noticed for the wrong reason
    assert unnoticed(mutants(kind, path)) == [], "add a trial that shows each of these, or delete the key"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "key"),
    [("blocks/document", "citable"), ("api", "costs.citing"), ("refusals", "too-long.limits")],
)
def test_the_command_agrees(checkout, file, key):
    kind, path = next(each for each in FILES if each[1] == ROOT / f"spec/{file}.yaml")
    mutant = [mutant for mutant in mutants(kind, path) if mutant.key == key and mutant.change != RENAMED][-1]
    Path(f"spec/{file}.yaml").write_text(yaml.safe_dump(mutant.document()))
    run = checkout("-m", "token_budget_anthropic", "check")
    assert (run.returncode, "FAILED" in run.stdout) == (1, True)


def test_deleting_any_trait_of_a_block_is_noticed():
    every = [mutant for kind, path in FILES if kind == "block" for mutant in mutants(kind, path)]
    assert unnoticed(m for m in every if m.change == DELETED and len(m.steps) == 1) == []


def test_each_excuse_is_for_a_key_that_exists():
    names = [str(mutant) for kind, path in FILES for mutant in mutants(kind, path)]
    for pattern in (pattern for patterns in UNPROVED.values() for pattern in patterns):
        assert any(fnmatchcase(name, pattern) for name in names), pattern
