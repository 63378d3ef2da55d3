"""Reads recorded exchanges: gzipped JSON Lines with `id`, `status`, `request`, `response` and `sse`."""

import gzip
import json

# These recorders changed the bodies after the call, so usage no longer matches the text.
ALTERED = {"0xPlaygrounds/rig", "pydantic/pydantic-ai"}


def exchanges(folder):
    found = []
    for path in sorted(folder.glob("*.jsonl.gz")):
        found += map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    if not found:
        raise SystemExit(f"{folder} holds no *.jsonl.gz")
    return found


def project(exchange):
    return exchange["id"].partition(":")[0]


def events(exchange):
    lines = exchange["sse"].split("\n")
    return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]


def true_count(exchange):
    """Return the API's count of a request, or 0 if more than its body went into it."""
    request = exchange["request"]
    if exchange["status"] != 200 or project(exchange) in ALTERED or depends_on_server(request):
        return 0
    reply = events(exchange)[0]["message"] if exchange["sse"] else exchange["response"]
    usage = reply.get("usage", reply)
    return sum(tokens or 0 for name, tokens in usage.items() if name.endswith("input_tokens"))


def depends_on_server(request):
    kinds = [tool.get("type") or "" for tool in request.get("tools") or ()]
    return (
        any(map(request.get, ("mcp_servers", "container", "context_management", "compaction")))
        or any(
            kind.startswith(("web_", "code_execution", "tool_search", "advisor", "mcp_")) for kind in kinds
        )
        or has_remote_media(request["messages"])
    )


def has_remote_media(items):
    for item in items if isinstance(items, list) else ():
        source = item.get("source")
        if (isinstance(source, dict) and source["type"] in ("url", "file")) or has_remote_media(
            item.get("content")
        ):
            return True
    return False
