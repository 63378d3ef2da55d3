"""Writing exchanges as JSON Lines, for the commands to read."""

import json
import logging
import os
from pathlib import Path
from threading import Lock
from time import time
from typing import Any, BinaryIO

from ..core.errors import InputError
from ..core.values import Json, omit


class Log:
    """The file holds whole conversations, so only its owner may read it. It gets no header and no key."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._lock = Lock()
        try:
            self._path = Path(path).absolute()
            self._open().close()
            if self._path.is_file():
                self._path.chmod(0o600)
        except (OSError, TypeError) as error:
            raise InputError(f"cannot be written: {error}", "log") from None

    def write(self, original: Json, sent: Json, status: int, response: Any) -> None:
        """A full disk costs the line, not the reply."""
        exchange = {
            "time": round(time(), 3),
            "status": status,
            "request": _without_keys(sent),
            "response": response,
        }
        if original != sent:
            exchange["original"] = _without_keys(original)
        try:
            with self._lock, self._open() as file:
                file.write(json.dumps(exchange, default=str).encode() + b"\n")
        except OSError as error:
            logging.getLogger("token_budget_anthropic").warning("the log cannot be written: %s", error)

    def _open(self) -> BinaryIO:
        return open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))


def _without_keys(request: Json) -> Json:
    """An MCP server's token travels in the body."""
    servers = request.get("mcp_servers")
    if not isinstance(servers, list):
        return request
    return {
        **request,
        "mcp_servers": [omit(s, "authorization_token") if type(s) is dict else s for s in servers],
    }
