"""The documented rules for a whole request, with the API's wordings and paths."""

import json
from itertools import pairwise

from .blocks import check_block
from .reading import THINKING, Refused, listed, placed, require, turns_of

TAKES_PREFILL = ("-4-5",)
TAKES_NO_SYSTEM_ROLE = ("-4-5", "-4-6", "-4-7")


def check(request):
    """Raise unless the request's structure is valid."""
    if len(encoded(request)) > 32_000_000:
        raise Refused("Request exceeds the maximum size", 413)
    require(request["messages"], "messages: at least one message is required")
    blocks, turns = list(placed(request)), turns_of(request)
    _check_prompt(request)
    for path, block in blocks:
        check_block(path, block)
    _check_messages(request["messages"])
    _check_markers(request, [block for _, block in blocks])
    _check_order(request, turns)
    _check_pairs([turn for turn in turns if turn[0] != "system"])
    _check_citations(blocks)


def encoded(request):
    try:
        return json.dumps(request, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refused("The request body is not valid JSON: no low surrogate in string") from None


def _check_prompt(request):
    tools = request.get("tools") or []
    names = [tool["name"] for tool in tools if "name" in tool]
    require(len(set(names)) == len(names), "tools: Tool names must be unique.")
    for tool in tools:
        require(
            not (tool.get("defer_loading") and tool.get("cache_control")),
            f"Tool '{tool.get('name')}' cannot have both defer_loading=true and cache_control set.",
        )
    for block in listed(request.get("system") or None):
        require(block["text"].strip(), "system: text content blocks must contain non-whitespace text")


def _check_messages(messages):
    for at, message in enumerate(messages):
        for field in sorted(message.keys() - {"role", "content", "clear_at", "output_config"}):
            raise Refused(f"messages.{at}.{field}: Extra inputs are not permitted")
        blocks = listed(message["content"])
        if not blocks:
            require(
                "output_config" in message or (message["role"], at) == ("assistant", len(messages) - 1),
                f"messages.{at}: all messages must have non-empty content "
                "except for the optional final assistant message",
            )
            continue
        require(
            any(block.get("text", "x").strip() for block in blocks),
            "messages: text content blocks must contain non-whitespace text",
        )
        require(
            blocks[-1]["type"] not in THINKING,
            f"messages.{at}: The final block in an assistant message cannot be `thinking`.",
        )


def _check_markers(request, blocks):
    holders = [*(request.get("tools") or ()), *listed(request.get("system")), *blocks, request]
    lives = [holder["cache_control"].get("ttl", "5m") for holder in holders if holder.get("cache_control")]
    require(len(lives) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(lives)}.")
    require(
        ("5m", "1h") not in pairwise(lives),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block.",
    )


def _check_order(request, turns):
    model = request.get("model", "")
    if "anthropic." in model:
        first = next(iter(turns[0][1].values()), {})
        require(
            turns[0][0] == "user" or first.get("type") == "compaction",
            'messages: first message must use the "user" role',
        )
    if any(role == "system" for role, _ in turns):
        supported = not any(mark in model for mark in TAKES_NO_SYSTEM_ROLE)
        require(supported, "role 'system' is not supported on this model")
    role, blocks = turns[-1][0], list(turns[-1][1].values())
    if role != "assistant" or not blocks or request.get("resumption") or request.get("fallback_credit_token"):
        return
    paused = any(block["type"] == "server_tool_use" for block in blocks)
    require(
        paused or any(mark in model for mark in TAKES_PREFILL),
        "This model does not support assistant message prefill. "
        "The conversation must end with a user message.",
    )
    words = blocks[-1].get("text", "")
    require(words == words.rstrip(), "messages: final assistant content cannot end with trailing whitespace")


def _check_pairs(turns):
    calls, running, served = {}, set(), {}
    for role, blocks in turns:
        if role == "assistant":
            for path, block in blocks.items():
                kind = block["type"]
                if kind == "tool_use":
                    require(block["id"] not in calls, f"{path}: `tool_use` ids must be unique")
                    calls[block["id"]] = path
                elif kind in ("server_tool_use", "mcp_tool_use"):
                    served[block["id"]] = (path, block["name"])
                elif kind.endswith("_tool_result"):
                    require(served.pop(block["tool_use_id"], None), _unexpected(path, block))
            continue
        answered, spoken = set(), False
        for path, block in blocks.items():
            if block["type"] != "tool_result":
                spoken = True
                _require_answered(calls)
                continue
            id = block["tool_use_id"]
            require(id not in answered, f"{path}: each tool_use must have a single result.")
            require(calls.pop(id, None) or (id in running and not spoken), _unexpected(path, block))
            answered.add(id)
            (running.add if block.get("status") == "running" else running.discard)(id)
        _require_answered(calls)
        for id, (path, name) in served.items() if spoken else ():
            raise Refused(
                f"{path.split('.content')[0]}: `{name}` tool use with id `{id}` was found without a "
                f"corresponding `{name}_tool_result` block"
            )
    _require_answered(calls)


def _require_answered(calls):
    for path in calls.values():
        raise Refused(
            f"{path.split('.content')[0]}: `tool_use` ids were found without `tool_result` blocks "
            f"immediately after: {', '.join(calls)}."
        )


def _unexpected(path, result):
    return f"{path}: unexpected `tool_use_id` found in `{result['type']}` blocks: {result['tool_use_id']}."


def _check_citations(blocks):
    documents, passages, pages = [], [], set()
    for path, block in blocks:
        if block["type"] == "document":
            documents.append(block["source"].get("data", ""))
        elif block["type"] == "search_result":
            passages.append(block["source"])
        elif block["type"] == "web_search_result":
            pages.add(block["url"])
        for at, citation in enumerate(block.get("citations") or () if block["type"] == "text" else ()):
            here = f"{path}.citations.{at}"
            if "url" in citation:
                require(citation["url"] in pages, f"{here}: Could not find search result for citation index")
            elif "search_result_index" in citation:
                cited = passages[citation["search_result_index"] :][:1]
                require(cited == [citation["source"]], f"{here}: Invalid search result index in citation")
            else:
                index = citation["document_index"]
                require(index < len(documents), f"{here}: Invalid document index in document citation")
                require(citation["cited_text"] in documents[index], f"{here}: cites another document")
