"""The request with which `summarize=True` asks for a summary. `engine/cut/model_summaries.py` says when."""

from ..budget.features import with_remaining
from ..budget.state import State
from ..core.values import Json, dig, omit
from ..engine.body import write_request
from ..engine.draft import Draft
from ..engine.markers import choose_places, end_of_history, with_markers
from ..formats.anthropic.loading import load_messages, load_system

# Options that would shape or cut short the summary, or that belong to the app's own reply.
_DROPPED = ("stream", "stop_sequences", "output_format", "diagnostics")
# How the types of tools start that the app runs itself. The server may run a tool of any other type.
_CLIENT_TOOLS = ("custom", "bash_2", "text_editor_2", "computer_", "browser_", "memory_", "wait_")


def summary_request(history: Json, body: Json, state: State) -> tuple[Json, int]:
    """Return the request for a summary, and its estimated tokens.

    `history` holds the messages, the last of which is the question, and `max_tokens`. The other options are
    those of the app's `body`, since changing one may miss the cache.
    """
    settings, specs, last = state.settings, state.settings.specs, state.caching.last
    dropped = (*_DROPPED, specs.api["compacting"], *specs.api["resuming"])
    request = omit(with_remaining(state, body), "system", *dropped) | history
    if dig(request, ("output_config", "format")):
        config = omit(request.pop("output_config"), "format")
        request |= {"output_config": config} if config else {}
    if _has_server_tools(request):
        request["tool_choice"] = {"type": "none"}
    elif dig(request, ("tool_choice", "type")) in ("any", "tool"):
        del request["tool_choice"]

    messages = load_system(request.get("system"), specs) + load_messages(request["messages"], specs)
    draft = Draft(messages, settings, {})
    # The question is left out of the cache, and so is a history that the last request did not write there.
    is_cached = settings.places_markers and last and any(part >= 0 for part, _ in last.places)
    places = choose_places(draft.repair, end_of_history(draft.repair, ending=1)) if is_cached else []
    repair = with_markers(draft.repair, places)
    return write_request(request, repair), draft.count.read()[0]


def _has_server_tools(request: Json) -> bool:
    types = (str(tool.get("type") or "custom") for tool in request.get("tools") or ())
    return bool(request.get("mcp_servers")) or not all(type.startswith(_CLIENT_TOOLS) for type in types)
