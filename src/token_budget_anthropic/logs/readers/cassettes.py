"""The YAML of a VCR cassette. Imported only for such a file, since PyYAML is slow to load."""

from itertools import product
from typing import Any

import yaml

from ...core.errors import InputError
from ...core.values import dig, plain
from ...specs.yaml_reading import FAST_LOADER, exceeds
from .sample import FileError

_MAX_DEPTH = 300


def _loader(base: Any) -> Any:
    """Return a loader that reads Ruby's tag for bytes, and passes over objects of the recorder's language."""
    loader: Any = type("Loader", (base,), {})
    loader.add_constructor("!binary", loader.construct_yaml_binary)
    loader.add_constructor("tag:yaml.org,2002:python/unicode", loader.construct_yaml_str)
    loader.add_multi_constructor("", lambda *_: None)
    return loader


def _load(text: str) -> Any:
    try:
        if exceeds(yaml.parse(text, FAST_LOADER), _MAX_DEPTH):
            raise InputError("is nested too deeply")
        return yaml.load(text, _loader(FAST_LOADER))
    except yaml.YAMLError:  # unlike the C loader, the slow one reads surrogates, and quotes a line at fault
        return yaml.load(text, _loader(yaml.SafeLoader))


def read_cassette(text: str, name: str) -> Any:
    try:
        cassette = _load(text)
        for entry in dig(cassette, ("interactions",)) or ():
            for path in product(("request", "response"), ("parsed_body", "body")):
                if type(body := dig(entry, path)) is dict and "string" not in body:
                    plain(body)  # rejects aliases that loop or multiply
    except (yaml.YAMLError, InputError, RecursionError, TypeError, ValueError) as error:
        raise FileError(f"{name}: is not a valid cassette: {' '.join(str(error).split())}") from None
    return cassette
