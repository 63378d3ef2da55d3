"""Real SDK clients of each platform, on a mock transport that leads to the stand-in server."""

import base64
import gzip
import json
import re
import struct
import threading
import zlib

import anthropic
import httpx2
from build import text
from server import Refused, Server, events_of

PLATFORMS = {
    "direct": ("Anthropic", {"api_key": "KEY"}),
    "bedrock": ("AnthropicBedrock", {"api_key": "KEY", "aws_region": "us-east-1"}),
    "vertex": ("AnthropicVertex", {"access_token": "KEY", "region": "global", "project_id": "p"}),
    "foundry": ("AnthropicFoundry", {"api_key": "KEY", "resource": "r"}),
}


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks):
        self.chunks = chunks

    def __iter__(self):
        yield from self.chunks

    async def __aiter__(self):
        for chunk in self.chunks:
            yield chunk


class Api(Server):
    """Set `script` to choose its replies. `requests` are the bodies that reached it."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.requests, self.script, self.lock = [], lambda _: [text("Done.")], threading.Lock()
        self.pulled, self.zipped = 0, False  # how many chunks of a stream were read; whether to compress it

    def client(self, *middleware, platform="direct", is_async=False, **more):
        name, options = PLATFORMS[platform]
        http = (httpx2.AsyncClient if is_async else httpx2.Client)(
            transport=httpx2.MockTransport(self.answer)
        )
        return getattr(anthropic, "Async" * is_async + name)(
            middleware=middleware, http_client=http, **options | {"max_retries": 0, **more}
        )

    def answer(self, http):
        request, path = json.loads(http.content), http.url.path
        if "count" in path:
            return httpx2.Response(200, json={"input_tokens": len(request["messages"])})
        request.setdefault("model", "".join(re.findall(r"claude-[\w-]+", path)))
        with self.lock:
            self.requests.append(request)
            try:
                reply = self.reply(request, self.script(request))
            except Refused as refusal:
                return httpx2.Response(
                    refusal.status_code, stream=Chunks([json.dumps(refusal.body).encode()])
                )
        if "with-response-stream" in path:
            return httpx2.Response(200, stream=Chunks(map(aws_frame, events_of(reply))))
        if not request.get("stream"):
            headers = {"content-type": "application/json"}
            return httpx2.Response(200, headers=headers, stream=Chunks([json.dumps(reply).encode()]))
        chunks = [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events_of(reply)]
        headers = {
            "content-type": "text/event-stream",
            **({"content-encoding": "gzip"} if self.zipped else {}),
        }
        chunks = [gzip.compress(b"".join(chunks))] if self.zipped else chunks
        return httpx2.Response(200, headers=headers, stream=Chunks(map(self.pull, chunks)))

    def pull(self, chunk):
        self.pulled += 1
        return chunk


class StreamedErrors(Api):
    """It answers 200, and sends each rejection as the stream's first event."""

    def answer(self, http):
        response = super().answer(http)
        if response.status_code == 200:
            return response
        event = b"event: error\ndata: " + response.read() + b"\n\n"
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=Chunks([event]))


def aws_frame(event):
    body = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    pairs = [(b":message-type", b"event"), (b":event-type", b"chunk")]
    headers = b"".join(bytes([len(k)]) + k + b"\7" + struct.pack(">H", len(v)) + v for k, v in pairs)
    prelude = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))
