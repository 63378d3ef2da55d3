"""The stand-in on a loopback port, behind Bedrock's Converse and OpenAI's chat completions."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from . import Server, chat, converse
from .reading import Refused

AWS_ERRORS = {403: "AccessDeniedException", 429: "ThrottlingException", 500: "InternalServerException"}


class Gateway(Server):
    def __init__(self):
        super().__init__()
        self.url = None
        self.script = lambda _: [{"type": "text", "text": "Done."}]  # chooses the content of each reply
        self.damage = list  # may change the events of a stream, or hold them up
        self.kind = "openrouter"  # or "litellm"
        self.refuses_in_stream = False  # as Bedrock may, under status 200
        self.received = []  # the bodies as they came
        self.requests = []  # those that passed their format's rules, as Claude would get them
        self.lock = threading.Lock()

    def answer(self, body, translate, *arguments):
        with self.lock:
            self.received.append(body)
            try:
                request = translate(body, *arguments)
            except Refused as refusal:
                self.refusals.append(refusal)
                raise
            self.requests.append(request)
            return self.reply(request, self.script(request))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may stop a stream
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        *_, model, operation = self.path.split("/")
        if operation == "completions":
            self.complete(self.server.gateway, body)
        else:
            self.converse(self.server.gateway, body, unquote(model), operation == "converse-stream")

    def complete(self, gateway, body):
        try:
            reply = chat.reply_of(gateway.answer(body, chat.to_messages_request), gateway.kind)
        except Refused as refusal:
            return self.send_json(refusal.status_code, chat.error_of(refusal))
        if not body.get("stream"):
            return self.send_json(200, reply)
        with_usage = bool(body.get("stream_options", {}).get("include_usage"))
        events = gateway.damage(chat.events_of(reply, with_usage))
        lines = (f"data: {json.dumps(event)}\n\n".encode() for event in events)
        return self.send_stream("text/event-stream", lines, [b"data: [DONE]\n\n"])

    def converse(self, gateway, body, model, is_stream):
        try:
            reply = converse.reply_of(gateway.answer(body, converse.to_messages_request, model))
            if not is_stream:
                return self.send_json(200, reply)
            events = gateway.damage(converse.events_of(reply))
        except Refused as refusal:
            status, error = refusal.status_code, converse.error_of(refusal)
            if not (is_stream and gateway.refuses_in_stream):
                name = AWS_ERRORS.get(status, "ValidationException")
                return self.send_json(status, error, {"x-amzn-errortype": name})
            events = [{"validationException": error}]
        return self.send_stream("application/vnd.amazon.eventstream", map(converse.frame, events))

    def send_json(self, status, body, headers=None):
        content = json.dumps(body).encode()
        self.start(
            status, {"content-type": "application/json", "content-length": len(content)} | (headers or {})
        )
        self.wfile.write(content)

    def send_stream(self, content_type, *parts):
        self.start(200, {"content-type": content_type, "transfer-encoding": "chunked"})
        for chunks in (*parts, [b""]):
            for chunk in chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.gateway = Gateway()
        http.gateway.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield http.gateway
        finally:
            http.shutdown()
