"""Lists each key, event and stop reason that recorded replies show and no fixture does.

Usage: python scripts/check_shapes.py RECORDINGS...

Each argument is a file or a folder that `token-budget check` can read.
"""

import sys
from collections import Counter
from pathlib import Path

from token_budget_anthropic import TokenBudgetError
from token_budget_anthropic.harness.fixtures import find_fixtures
from token_budget_anthropic.logs.readers import NotTrafficError, files_in, read_samples

FREE_FORM = ("input", "input_schema")  # a tool's author chose the keys in these


def features(value, at):
    """Yield the path of each key. An object's `type` is part of its path, so events and blocks show too."""
    if isinstance(value, list):
        for item in value:
            yield from features(item, at)
    elif isinstance(value, dict):
        if "type" in value:
            at = f"{at}[{value['type']}]"
            yield at
        for key, item in value.items():
            if key != "type":
                yield f"{at}.{key}"
            if key == "stop_reason" and item:
                yield f"{at}.{key} = {item}"
            if key not in FREE_FORM:
                yield from features(item, f"{at}.{key}")


def shown(samples):
    """Count the replies that show each feature."""
    replies = ((part, body) for sample in samples for part, body in sample.parts.items() if part != "request")
    return Counter(feature for part, body in replies for feature in set(features(body, part)))


def recorded(paths):
    for file in files_in(paths):
        try:
            yield from read_samples(file)
        except NotTrafficError:
            continue


if __name__ == "__main__":
    try:
        theirs = shown(recorded(map(Path, sys.argv[1:])))
    except TokenBudgetError as error:
        sys.exit(str(error))
    if not theirs:
        sys.exit(f"No reply was found.\n\n{__doc__}")
    missing = sorted(theirs.keys() - shown(fixture.sample for fixture in find_fixtures()).keys())
    for feature in missing:
        print(f"{theirs[feature]:6,}  {feature}")
    print(f"The fixtures show {len(theirs) - len(missing)} of {len(theirs)} keys, events and stop reasons.")
    sys.exit(1 if missing else 0)
