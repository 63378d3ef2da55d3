"""Reading YAML. Imported only when a file must be parsed, since PyYAML is slow to load."""

from collections.abc import Iterable
from math import inf
from pathlib import Path
from typing import Any

import yaml

from ..core.errors import InputError, SpecError
from ..core.values import plain

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_ALIASES = 30

FAST_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # in C; deep nesting would crash it

# Advice for a YAML syntax error, by words in the parser's message. The first match wins.
_REMEDIES = {
    "mapping values are not allowed": "Put quotes around text that holds `: `, or correct the indentation.",
    "'\\t'": "Indent with spaces, not tabs.",
    "cannot start any token": "Put quotes around text that starts with this character.",
    "quoted scalar": "Close the quotes. Inside single quotes, a backslash needs no escape.",
    "a flow": "Close the bracket, and put quotes around text that holds `:`, `,` or a bracket.",
    "could not find expected ':'": "Put a colon and a space after the key.",
    "single document": "Give each spec a file of its own.",
    "": "Correct the indentation, or put quotes around the text.",
}


class _StrictKeysLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Read every key as a string, so that `on` does not become True, and reject duplicate keys."""
        names = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":  # YAML's merge key
                if key.value in names:
                    raise InputError(f"line {key.start_mark.line + 1}: has the key `{key.value}` twice")
                key.tag = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG
                names.add(key.value)
        return super().construct_mapping(node, deep)


def read_trusted(path: Path) -> Any:
    """Read one of the library's own YAML files, quickly and without checks."""
    return yaml.load(path.read_bytes(), FAST_LOADER)


def read_guarded(path: Path) -> Any:
    """Read a user's YAML file. Raise a clear SpecError if it is malformed, huge, deep or cyclic."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is larger than {MAX_BYTES:,} bytes")
        data = path.read_bytes()
        events = yaml.parse(data, yaml.SafeLoader)  # its errors, unlike the C loader's, quote the line
        if exceeds(events, MAX_DEPTH, MAX_ALIASES):
            raise InputError(f"has more than {MAX_DEPTH} levels or {MAX_ALIASES} aliases")
        return plain(yaml.load(data, _StrictKeysLoader))
    except yaml.MarkedYAMLError as error:
        raise SpecError(f"{path}: {_syntax_problem(error)}") from None
    except yaml.YAMLError as error:  # the bytes are not text
        raise SpecError(f"{path}: {' '.join(str(error).split())}. Save it as plain text in UTF-8.") from None
    except OSError as error:
        raise SpecError(f"{path}: cannot be read: {error.strerror}.") from None
    except (ValueError, InputError) as error:
        raise SpecError(f"{path}: {error}.") from None


def exceeds(events: Iterable[yaml.Event], max_depth: int, max_aliases: float = inf) -> bool:
    """Return whether a document nests too deeply or has too many aliases, without building it."""
    depth = aliases = 0
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.AliasEvent):
            aliases += 1
        if depth > max_depth or aliases > max_aliases:
            return True
    return False


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    """Say where the YAML goes wrong, quote that line, and give the likely remedy."""
    problem = " ".join(filter(None, (error.context, error.problem)))
    remedy = next(remedy for words, remedy in _REMEDIES.items() if words in problem)
    # Where a quote or a bracket opens says more than where the parser gave up.
    mark = error.problem_mark if "a block" in problem else error.context_mark or error.problem_mark
    assert mark
    return f"line {mark.line + 1}: {problem}. {remedy}\n{mark.get_snippet()}"
