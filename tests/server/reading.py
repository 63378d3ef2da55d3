"""How the server reads a request, and how it says no."""

THINKING = ("thinking", "redacted_thinking")
ERROR_TYPES = {404: "not_found_error", 413: "request_too_large"}


class Refused(Exception):
    """Has `status_code` and `body`, as the SDK's errors do. `details` are the error's code and paths."""

    def __init__(self, message, status=400, body=None, **details):
        super().__init__(message)
        error = {"type": ERROR_TYPES.get(status, "invalid_request_error"), "message": message}
        error |= {"details": details} if details else {}
        self.status_code = status
        self.body = {"type": "error", "error": error} if body is None else body


def require(holds, message):
    if not holds:
        raise Refused(message)


def listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def inside(block):
    """Return the blocks that a block holds."""
    source = block.get("source")
    content = (source if isinstance(source, dict) else block).get("content")
    return content if isinstance(content, list) else []


def placed(request):
    """Yield each block of the messages, nested ones first, with its path as the API's validator spells it."""

    def under(path, blocks):
        for at, block in enumerate(blocks):
            here = f"{path}.content.{at}"
            if nested := inside(block):
                step = "document.source.content" if block["type"] == "document" else block["type"]
                yield from under(f"{here}.{step}", nested)
            yield here, block

    for at, message in enumerate(request["messages"]):
        yield from under(f"messages.{at}", listed(message["content"]))


def turns_of(request):
    """Return each turn's role, and its blocks by path. Messages of one role, side by side, are one turn."""
    turns = []
    for at, message in enumerate(request["messages"]):
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], {}))
        for place, block in enumerate(listed(message["content"])):
            turns[-1][1][f"messages.{at}.content.{place}"] = block
    return turns


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value
