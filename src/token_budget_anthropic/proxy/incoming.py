"""Reading what a client sends: its path, its credential, its names and its body."""

import json
import re
import zlib
from collections.abc import AsyncIterator
from hashlib import sha256
from urllib.parse import quote, unquote

import anyio
from starlette.requests import Request

from ..core.values import Json
from ..manager.scope import NAME_HEADERS
from .bodies import parse
from .errors import HTTPError

_CREDENTIAL = re.compile(
    r"(?:authorization|api[-_]?key|(?:subscription|virtual)-key|(?:auth|access)[-_]token)$"
)
_LONGEST_PAUSE = 60  # seconds, in the middle of an upload
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_PRINTABLE = bytes(range(0x21, 0x7F)).replace(b"#", b"")


def path_of(request: Request) -> str:
    """Return the path below the place where the proxy is mounted, with the client's own escapes."""
    path = quote(request.scope.get("raw_path") or quote(request.scope["path"]), _PRINTABLE)
    if not path.startswith("/") or {".", ".."} & {*re.split(r"[/\\;]", unquote(path))}:
        raise HTTPError(
            400, "invalid_path", "the path must start with a slash, and have no `.` or `..` segment"
        )
    root = request.scope.get("root_path", "").rstrip("/").split("/")
    segments = path.split("/")
    is_under_root = [*map(unquote, segments[: len(root)])] == root
    return "/" + "/".join(segments[len(root) :]) if is_under_root else path


def query_of(request: Request) -> str:
    """Return the query with its `?`, or nothing."""
    query = quote(request.scope["query_string"], _PRINTABLE)
    return query and f"?{query}"


def credential_hash(request: Request) -> str:
    """Return a hash of the request's keys, whichever headers carry them.

    Stored accounts are filed under it, so it must stay the same in every release.
    """
    keys = {
        re.sub(r"(?i)^bearer\b", "", value).strip()
        for name, value in (*request.headers.items(), *request.query_params.multi_items())
        if name == "key" or (_CREDENTIAL.search(name) and name != "proxy-authorization")
    }
    return sha256(json.dumps(sorted(keys - {""})).encode()).hexdigest()[:32]


def names_in(request: Request) -> dict[str, str]:
    """Return the headers that name a conversation and an account. An empty one names nothing."""
    headers = {name: request.headers.get(name, "").encode("latin-1") for name in NAME_HEADERS}
    return {name: value.decode(errors="backslashreplace") for name, value in headers.items() if value}


async def upload_of(request: Request) -> AsyncIterator[bytes]:
    """Yield the body as it arrives. A client that goes silent must not hold its memory for ever."""
    chunks = request.stream()
    while True:
        with anyio.move_on_after(_LONGEST_PAUSE) as pause:
            chunk = await anext(chunks, b"")
        if pause.cancelled_caught:
            raise HTTPError(408, "upload_stalled", f"no more of the body came for {_LONGEST_PAUSE} seconds")
        if not chunk:
            return
        yield chunk


async def read_json(request: Request, limit: int) -> Json:
    """Return the body, which may have `limit` bytes, both as it is sent and unzipped."""
    declared = request.headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0, limit)
    chunks, size = [], 0
    async for chunk in upload_of(request):
        chunks.append(chunk)
        size += len(chunk)
        _check_size(size, limit)
    content = b"".join(chunks)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding != "identity":
        content = await anyio.to_thread.run_sync(_unzipped, content, encoding, limit)
    return parse(content)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPError(413, "body_too_large", f"the body is over the proxy's limit of {limit:,} bytes")


def _unzipped(content: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise HTTPError(415, "invalid_body", "the body's content-encoding must be gzip or deflate, or none")
    try:
        unzipped = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(content, limit + 1)
    except zlib.error:
        raise HTTPError(400, "invalid_body", f"the body is not valid {encoding}") from None
    _check_size(len(unzipped), limit)
    return unzipped
