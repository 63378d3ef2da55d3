"""The shape of the code."""

import ast
import importlib.util
import subprocess
import sys

import pytest
from conftest import ROOT
from runs import run

import token_budget_anthropic
from token_budget_anthropic import load_specs

PACKAGE = ROOT / "src" / "token_budget_anthropic"
LAYERS = [
    "core",
    "specs",
    "model",
    "formats",
    "counting",
    "rules",
    "engine",
    "budget",
    "formats/functions",
    "formats/openai",
    "formats/converse",
    "manager",
    "middleware",
    "proxy",
    "logs",
    "harness",
    "cli",
]


def layer_of(module):
    """Return the position of the layer with the longest name that a module's path starts with."""
    names = [name for name in LAYERS if f"{module}/".startswith(f"{name}/")]
    return LAYERS.index(max(names, key=len)) if names else len(LAYERS)


def nodes(layer, kind):
    for path in PACKAGE.rglob("*.py"):
        if layer_of(path.relative_to(PACKAGE).with_suffix("").as_posix()) != LAYERS.index(layer):
            continue
        yield from (
            (path.relative_to(PACKAGE), node)
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, kind)
        )


def test_imports_point_toward_the_core():
    for at, layer in enumerate(LAYERS):
        for file, node in nodes(layer, ast.ImportFrom):
            if node.level and (node.module or at < LAYERS.index("logs")):  # those use the public names
                name = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), ".".join(["package", *file.parts[:-1]])
                )
                imported = name.removeprefix("package.").replace(".", "/")
                assert layer_of(imported) <= at, f"{file} imports {name}"


def test_the_interpreter_names_no_block_type():
    types = {name for spec in load_specs().blocks.values() for name in (spec.type, spec.budget_type)}
    for layer in LAYERS[: LAYERS.index("logs")]:
        for file, node in nodes(layer, ast.Constant):
            assert node.value not in types, f"{file} names {node.value}"


def test_no_two_memoized_functions_share_a_name_and_so_a_place_in_the_cache():
    functions = [node for layer in LAYERS for _, node in nodes(layer, ast.FunctionDef)]
    names = [node.name for node in functions if "memoized" in map(ast.unparse, node.decorator_list)]
    assert len(names) == len({*names}) > 5


def test_a_first_request_imports_nothing_heavy():
    program = """
import sys, token_budget_anthropic as tba
budget = tba.TokenBudget()
budget.add_message("user", "Hello.")
tba.to_anthropic_messages(budget.get_context())
print({"anthropic", "pydantic", "numpy", "jsonschema", "click", "rich", "jinja2", "pypdf"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("command", ["explain", "count", "lint"])
def test_a_command_on_a_small_log_imports_nothing_heavy(command):
    program = f"""
import atexit, sys
from token_budget_anthropic.cli import main
heavy = {{"yaml", "genai_prices", "numpy", "rich.console", "token_budget_anthropic.engine.cut"}}
atexit.register(lambda: print(heavy & set(sys.modules)))
main(["{command}"])
"""
    log = run(turns=2).text()
    for _ in range(2):  # the first run may have to fill the cache on disk
        done = subprocess.run(
            [sys.executable, "-c", program], input=log, capture_output=True, encoding="utf-8"
        )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "set()")


def test_every_public_name_can_be_imported():
    assert all(getattr(token_budget_anthropic, name) for name in token_budget_anthropic.__all__)
    assert token_budget_anthropic.formats.openai.to_messages
    assert not hasattr(token_budget_anthropic, "missing")
