"""The stand-in as a proxy's upstream: the Messages API and chat completions, with a record of each call."""

import json
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from typing import NamedTuple

from . import gateway
from .reading import Refused
from .stream import events_of


class Received(NamedTuple):
    method: str
    target: str
    headers: dict
    content: bytes


class Upstream(gateway.Gateway):
    """Set `respond` to a function that answers a `Handler` itself. Unknown routes get an empty object."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.respond = None


class Handler(gateway.Handler):
    def serve(self):
        upstream, content = self.server.gateway, self.read_body()
        self.content = content
        headers = {name.lower(): value for name, value in self.headers.items()}
        upstream.calls.append(Received(self.command, self.requestline.split()[1], headers, content))
        route = self.path.partition("?")[0]
        if upstream.respond:
            upstream.respond(self)
        elif route.endswith("/v1/messages"):
            self.message(upstream, json.loads(content))
        elif route.endswith("/chat/completions"):
            self.complete(upstream, json.loads(content))
        else:
            self.send_json(200, {})

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def read_body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def message(self, upstream, body):
        try:
            reply = upstream.answer(body, dict)
        except Refused as refusal:
            return self.send_json(refusal.status_code, refusal.body)
        if not body.get("stream"):
            return self.send_json(200, reply)
        return self.send_stream("text/event-stream", map(server_sent, upstream.damage(events_of(reply))))


class _HTTPServer(ThreadingHTTPServer):
    request_queue_size = 512


def server_sent(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


@contextmanager
def serving():
    with _HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.gateway = Upstream()
        http.gateway.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield http.gateway
        finally:
            http.shutdown()
