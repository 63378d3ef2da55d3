"""Start-up work is kept on disk, and a cache that fails costs only time."""

import os
import sys
from datetime import date

import pytest

from token_budget_anthropic.core.disk_cache import cached_on_disk


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path / "cache"))
    (tmp_path / "source").write_text("one")
    return tmp_path / "source"


def load(source, value):
    return cached_on_disk("example", [source], lambda: value)


def test_a_result_is_kept_until_its_source_changes(source):
    assert load(source, {1: [2.5, None]}) == load(source, "not built") == {1: [2.5, None]}
    os.utime(source, (0, 0))  # as an archive or a container image may change it
    assert load(source, "not built") == {1: [2.5, None]}
    source.write_text("two")
    os.utime(source, (0, 0))
    assert load(source, "changed") == load(source, "not built") == "changed"


def test_another_list_of_sources_is_a_change(source):
    load(source, "one source")
    assert cached_on_disk("example", [], lambda: "no source") == "no source"


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda _: b"", lambda _: b"N", lambda _: b"\xff"])
def test_a_damaged_cache_is_replaced(source, tmp_path, damage):
    load(source, "first")
    (file,) = (tmp_path / "cache").rglob("*-example.*")
    file.write_bytes(damage(file.read_bytes()))
    assert load(source, "second") == load(source, "not built") == "second"


def test_it_works_where_nothing_can_be_saved(source, monkeypatch):
    monkeypatch.setattr(sys, "pycache_prefix", str(source))  # a file, so no folder can be made in it
    assert [load(source, "first"), load(source, "second")] == ["first", "second"]


def test_nothing_is_kept_of_a_source_that_is_missing(source):
    source.unlink()
    assert [load(source, "first"), load(source, "second")] == ["first", "second"]


def test_a_value_that_cannot_be_saved_is_still_returned(source):
    assert load(source, date(2027, 1, 1)) == date(2027, 1, 1)


def test_nothing_is_left_inside_the_package(source, tmp_path):
    load(source, "first")
    (file,) = (tmp_path / "cache").rglob("*-example.*")
    assert "token_budget_anthropic" not in file.parent.parts
