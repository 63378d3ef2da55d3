"""The YAML of a VCR cassette."""

import re
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from ...core.errors import InputError
from ...core.values import dig, plain
from .sample import FileError

CASSETTE = re.compile(r"^(http_)?interactions:", re.MULTILINE)


# It reads Ruby's tag for bytes, and passes over objects of the recorder's own language.
_Loader: Any = type("_Loader", (yaml.SafeLoader,), {})
_Loader.add_constructor("!binary", _Loader.construct_yaml_binary)
_Loader.add_constructor("tag:yaml.org,2002:python/unicode", _Loader.construct_yaml_str)
_Loader.add_multi_constructor("", lambda *_: None)


def is_cassette(path: Path) -> bool:
    """Return whether the file is YAML that starts like a recording of the VCR family."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(CASSETTE.search(file.read(1000)))


def read_cassette(text: str, name: str) -> Any:
    try:
        cassette = yaml.load(text, _Loader)
        for entry in dig(cassette, ("interactions",)) or ():
            for path in product(("request", "response"), ("parsed_body", "body")):
                if type(body := dig(entry, path)) is dict and "string" not in body:
                    plain(body)  # rejects aliases that loop or multiply
    except (yaml.YAMLError, InputError, RecursionError, TypeError, ValueError) as error:
        raise FileError(f"{name}: is not a valid cassette: {' '.join(str(error).split())}") from None
    return cassette
