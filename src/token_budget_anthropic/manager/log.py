"""Writing exchanges as JSON Lines, for the commands to read."""

import json
import logging
import os
from base64 import b64encode
from pathlib import Path
from threading import RLock
from time import time
from typing import BinaryIO

from ..core.errors import InputError
from ..core.values import Json, omit
from .exchange import Completed
from .scope import Scope


class Log:
    """The file holds whole conversations, so only its owner may read it. It gets no header and no key."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._lock = RLock()
        try:
            self._path = Path(path).absolute()
            self._open().close()
            if self._path.is_file():
                self._path.chmod(0o600)
        except (OSError, TypeError) as error:
            raise InputError(f"cannot be written: {error}", "log") from None

    def write(self, original: Json, exchange: Completed, scope: Scope, format: str) -> None:
        """Append one exchange as a line. If the file cannot be written, log a warning and go on."""
        sent = exchange.sent
        optional = {
            "conversation": scope.conversation,
            "account": scope.account,
            "format": None if format == "anthropic" else format,
            "purpose": "summary" if sent.is_summary else None,
        }
        line: Json = {"time": round(time(), 3), "status": exchange.status}
        line |= {key: value for key, value in optional.items() if value is not None}
        line |= {"request": _without_mcp_tokens(sent.body), "response": exchange.response}
        if not sent.is_summary and original != sent.body:
            line["original"] = _without_mcp_tokens(original)
        try:
            with self._lock, self._open() as file:
                _append(file, json.dumps(line, default=_as_on_the_wire).encode() + b"\n")
        except OSError as error:
            logging.getLogger("token_budget_anthropic").warning("the log cannot be written: %s", error)

    def _open(self) -> BinaryIO:
        return open(self._path, "a+b", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600))


def _append(file: BinaryIO, line: bytes) -> None:
    """Write the line at the end, on a new line even if a full disk or a killed process left half of one."""
    if file.seekable() and file.seek(0, os.SEEK_END):
        file.seek(-1, os.SEEK_END)
        line = line if file.read(1) == b"\n" else b"\n" + line
    while line:
        line = line[file.write(line) :]


def _as_on_the_wire(value: object) -> str:
    """Return as text what JSON cannot hold. Bytes, which boto3 takes and returns, become base64."""
    return b64encode(value).decode() if isinstance(value, bytes | bytearray) else str(value)


def _without_mcp_tokens(request: Json) -> Json:
    """Return the request without its MCP servers' credentials, which travel in the body."""
    servers = request.get("mcp_servers")
    if not isinstance(servers, list):
        return request
    return {
        **request,
        "mcp_servers": [omit(s, "authorization_token") if type(s) is dict else s for s in servers],
    }
