"""An adapter in any language: a program that answers one line of JSON with one line of JSON."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Self

from ..core.errors import TokenBudgetError
from ..core.values import Json
from .adapters import Adapter

PROTOCOL = 1
_MAX_LINE = 64 * 2**20
_MAX_TIMEOUTS = 3  # timeouts in a row, after which it is not started again


class ProtocolError(Exception):
    """The program did not keep to the protocol. The suite reports this as an error, not as a rejection."""


class ProcessAdapter(Adapter):
    """An adapter for a program in any language, which reads and writes one line of JSON for each call.

    `spec/schemas/protocol.json` describes the lines. A program that hangs or prints anything else is stopped,
    and started again for the next case.
    """

    def __init__(self, command: Sequence[str], timeout: float = 10) -> None:
        self._command, self._timeout = command, timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._timeouts = 0
        self.name = " ".join(command)
        try:
            self._process = self._start()
        except OSError as error:
            raise TokenBudgetError(f"{self.name}: cannot be started: {error.strerror}") from None
        try:
            hello = self._ask("hello", dict)
        except (ProtocolError, TokenBudgetError, NotImplementedError):
            return  # each case will show what is wrong
        if hello.get("protocol") != PROTOCOL:
            self.close()
            raise TokenBudgetError(f"{self.name} speaks protocol {hello.get('protocol')!r}, not {PROTOCOL}")
        self.name, self.version = str(hello.get("name", self.name)), str(hello.get("version", self.version))

    def round_trip(self, request: Json) -> Json:
        return dict(self._ask("round_trip", dict, request=request))

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        return dict(self._ask("fit", dict, request=request, max_tokens=max_tokens, pinned=pinned))

    def count(self, request: Json) -> int:
        return int(self._ask("count", int, request=request))

    def close(self) -> None:
        """Stop the program. Leaving a `with` block does this too."""
        process, self._process = self._process, None
        if process:
            with suppress(OSError):
                if hasattr(os, "killpg"):  # a launcher, such as npx, has children
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
            with suppress(OSError), process:  # leaving this closes its pipes and waits for it
                pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        pipe = subprocess.PIPE
        return subprocess.Popen(self._command, stdin=pipe, stdout=pipe, start_new_session=True)

    def _ask(self, op: str, kind: type, **arguments: Any) -> Any:
        """Send one call, and return its result, which must be of type `kind`."""
        line = self._exchange(json.dumps({"protocol": PROTOCOL, "op": op, **arguments}).encode() + b"\n")
        try:
            answer = json.loads(line)
        except (ValueError, RecursionError):
            answer = None
        if type(answer) is dict:
            if answer.get("unsupported"):
                raise NotImplementedError(f"it does not support `{op}` here")
            if "refused" in answer:
                raise TokenBudgetError(str(answer["refused"]))
            if type(answer.get("result")) is kind:
                return answer["result"]
        self.close()
        raise ProtocolError(f"it printed {line[:80]!r}, which is no answer to {op}" if line else "it exited")

    def _exchange(self, line: bytes) -> bytes:
        """Write a line and read one. A thread does the I/O, so that a hung program can time out."""
        if self._timeouts >= _MAX_TIMEOUTS:
            raise ProtocolError(f"it gave no answer {_MAX_TIMEOUTS} times in a row")
        self._process = self._process or self._start()
        answers: SimpleQueue[bytes] = SimpleQueue()
        Thread(target=_write_and_read_line, args=(self._process, line, answers), daemon=True).start()
        try:
            answer = answers.get(timeout=self._timeout)
        except Empty:
            self._timeouts += 1
            self.close()
            raise ProtocolError(f"it gave no answer within {self._timeout:g} s") from None
        self._timeouts = 0
        return answer


def _write_and_read_line(process: Any, line: bytes, answers: SimpleQueue[bytes]) -> None:
    try:
        process.stdin.write(line)
        process.stdin.flush()
        answers.put(process.stdout.readline(_MAX_LINE))
    except (OSError, ValueError):
        answers.put(b"")
