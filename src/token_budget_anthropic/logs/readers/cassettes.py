"""The YAML of a VCR cassette. Imported only for such a file, since PyYAML is slow to load."""

from itertools import product
from typing import Any

import yaml

from ...core.errors import InputError
from ...core.values import dig, plain
from ...specs.yaml_reading import FAST_LOADER, exceeds
from .sample import FileError

_MAX_DEPTH = 300

# It reads Ruby's tag for bytes, and passes over objects of the recorder's own language.
_Loader: Any = type("_Loader", (FAST_LOADER,), {})
_Loader.add_constructor("!binary", _Loader.construct_yaml_binary)
_Loader.add_constructor("tag:yaml.org,2002:python/unicode", _Loader.construct_yaml_str)
_Loader.add_multi_constructor("", lambda *_: None)


def read_cassette(text: str, name: str) -> Any:
    try:
        if exceeds(yaml.parse(text, _Loader), _MAX_DEPTH):
            raise InputError("is nested too deeply")
        cassette = yaml.load(text, _Loader)
        for entry in dig(cassette, ("interactions",)) or ():
            for path in product(("request", "response"), ("parsed_body", "body")):
                if type(body := dig(entry, path)) is dict and "string" not in body:
                    plain(body)  # rejects aliases that loop or multiply
    except (yaml.YAMLError, InputError, RecursionError, TypeError, ValueError) as error:
        raise FileError(f"{name}: is not a valid cassette: {' '.join(str(error).split())}") from None
    return cassette
