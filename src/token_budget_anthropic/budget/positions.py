"""Naming messages in errors and events by their position in the app's own list.

With `fit` or a manager the app never sees a message's id, such as `msg_2`, so `messages[1]` is more use.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import RequestError
from ..specs.formats import FORMAT_OPTION
from .state import State


@contextmanager
def faults_by_position(state: State) -> Iterator[None]:
    """Give the faults of a `RequestError` that is raised inside their paths in the request being fitted."""
    try:
        yield
    except RequestError as error:
        paths = _by_position(state, [fault.path for fault in error.faults])
        faults = [fault._replace(path=path) for fault, path in zip(error.faults, paths, strict=True)]
        raise RequestError(faults) from None


def paths_to_show(state: State, paths: list[str]) -> list[str]:
    """Return message ids, or paths that start with one, as the app knows them.

    A list that was converted from another format has other positions, so there the ids stay.
    """
    is_apps_list = state.fitting and FORMAT_OPTION not in state.settings.options
    return _by_position(state, paths) if paths and is_apps_list else paths


def _by_position(state: State, paths: list[str]) -> list[str]:
    """Turn each path like `msg_2.content[0]` into one like `messages[1].content[0]`. Others are unchanged."""
    stored = state.history.messages
    listed_ids = (id for id, message in stored.items() if not message.top_level)
    positions = {id: at for at, id in enumerate(listed_ids)}

    def by_position(path: str) -> str:
        id, content, block_index = path.partition(".content")
        if id in positions:
            return f"messages[{positions[id]}]{content}{block_index}"
        return f"system{block_index}" if id in stored else path

    return [*map(by_position, paths)]
