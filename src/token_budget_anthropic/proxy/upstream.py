"""The one server that the proxy calls."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from ..core.errors import InputError
from .errors import HTTPError

Headers = list[tuple[bytes, bytes]]

_CONNECT_SECONDS = 10  # a reply may take any time: the client's own timeout ends the call
_HOP_BY_HOP = (
    *("connection", "keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authorization"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
)


class Upstream:
    def __init__(self, url: str) -> None:
        self._url = _checked(url)
        self.name = str(self._url).rstrip("/")
        self.path = self._url.raw_path.decode().rstrip("/")
        self._client: httpx2.AsyncClient | None = None

    def open(self) -> httpx2.AsyncClient:
        """Return the HTTP client, made on first use. All callers share it, so it keeps no cookies."""
        self._client = self._client or httpx2.AsyncClient(
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            follow_redirects=False,
        )
        return self._client

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def send(
        self, method: str, target: str, headers: Headers, content: bytes | AsyncIterator[bytes]
    ) -> httpx2.Response:
        """Return the response with its body unread. `target`, a path and a query, cannot change the host."""
        try:
            url = self._url.copy_with(raw_path=(self.path + target).encode())
        except httpx2.InvalidURL:
            raise HTTPError(400, "invalid_path", "the path or the query is not valid in a URL") from None
        with self.naming_failures():
            request = httpx2.Request(method, url, headers=headers, content=content)
            return await self.open().send(request, stream=True)

    @contextmanager
    def naming_failures(self) -> Iterator[None]:
        """Turn a failure to reach the upstream, or to read its answer, into a 5xx that names it."""
        try:
            yield
        except httpx2.RequestError as error:
            status = 504 if isinstance(error, httpx2.TimeoutException) else 502
            may_quote_header = isinstance(error, httpx2.LocalProtocolError)
            reason = type(error).__name__ + (f": {error}" if str(error) and not may_quote_header else "")
            raise HTTPError(status, "upstream_failed", f"the upstream {self.name} failed: {reason}") from None


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *left_out: str) -> Headers:
    """Return the headers that a proxy passes on, which excludes those about one connection."""
    lowered = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in lowered if name == b"connection").lower().split(b",")
    dropped = {*map(bytes.strip, listed), *map(str.encode, _HOP_BY_HOP + left_out)}
    return [(name, value) for name, value in lowered if name not in dropped]


def _checked(text: str) -> httpx2.URL:
    """Parse the upstream's URL, or raise. No error quotes it, since it may hold a key."""
    try:
        url = httpx2.URL(text)
    except (httpx2.InvalidURL, TypeError):
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InputError("must be a URL that starts with http:// or https://", "upstream")
    if url.userinfo or url.query or url.fragment:
        raise InputError(
            "must have no password, query or fragment; each client sends its own key", "upstream"
        )
    return url.copy_with(query=None, fragment=None)
