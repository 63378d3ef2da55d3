"""The request with which `summarize=True` asks for a summary. `engine/cut/model_summaries.py` says when."""

from ..core.values import Json, dig, omit
from ..counting.settings import Settings
from ..engine.body import write_request
from ..engine.draft import Draft
from ..engine.markers import with_markers
from ..formats.anthropic.loading import load_messages, load_system

# Options that would shape or cut short the summary, or that belong to the app's own reply.
_DROPPED = ("stream", "stop_sequences", "output_format", "compaction", "diagnostics")
# How the types of tools start that the app runs itself. The server may run a tool of any other type.
_CLIENT_TOOLS = ("custom", "bash_2", "text_editor_2", "computer_", "browser_", "memory_", "wait_")


def summary_request(history: Json, body: Json, settings: Settings) -> tuple[Json, int]:
    """Return the request for a summary, and its estimated tokens.

    `history` holds the messages, the last of which is the question, and `max_tokens`. The other options are
    those of the app's `body`, since changing one may miss the cache.
    """
    specs = settings.specs
    request = omit(body, "system", *_DROPPED, *specs.api["resuming"]) | history
    if dig(request, ("output_config", "format")):
        config = omit(request.pop("output_config"), "format")
        request |= {"output_config": config} if config else {}
    if _has_server_tools(request):
        request["tool_choice"] = {"type": "none"}
    elif dig(request, ("tool_choice", "type")) in ("any", "tool"):
        del request["tool_choice"]

    messages = load_system(request.get("system"), specs) + load_messages(request["messages"], specs)
    draft = Draft(messages, settings, {})
    mending = with_markers(draft.mending, ending=1) if settings.places_markers else draft.mending
    return write_request(request, mending), draft.count.read()[0]


def _has_server_tools(request: Json) -> bool:
    types = (str(tool.get("type") or "custom") for tool in request.get("tools") or ())
    return bool(request.get("mcp_servers")) or not all(type.startswith(_CLIENT_TOOLS) for type in types)
