"""The socket that the proxy listens on."""

import errno
import os
import socket

from ..core.errors import TokenBudgetError

BACKLOG = 2048  # connections that may wait to be accepted


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (socket.gaierror, UnicodeError):
        raise TokenBudgetError(f"cannot listen on {host!r}, which is not a known address") from None
    except OSError as error:
        is_busy = error.errno == errno.EADDRINUSE
        why = "the port is in use; choose another with --port" if is_busy else os.strerror(error.errno or 0)
        raise TokenBudgetError(f"cannot listen on {host}:{port}: {why}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio leaves this to a socket's maker
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
