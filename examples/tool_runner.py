"""The SDK's tool runner, with `fit_request` as middleware.

Fitting between the runner's steps instead would either miss the newest reply or run each tool twice.
"""

import sys
from pathlib import Path
from typing import Any

import anthropic

from token_budget_anthropic import fit_request


@anthropic.beta_tool
def read_file(path: str) -> str:
    """Return the text of a file in the project."""
    file = Path(path).resolve()
    if not (file.is_relative_to(Path.cwd()) and file.is_file()):
        return f"The project has no file {path}."
    return file.read_text(errors="replace")


def keep_in_budget(request: anthropic.APIRequest, call_next: anthropic.CallNext) -> Any:
    if request.path.endswith("/v1/messages"):
        request = request.copy(body=fit_request(request.json, window=60_000))
    return call_next(request)


runner = anthropic.Anthropic(middleware=[keep_in_budget]).beta.messages.tool_runner(
    model="claude-opus-5-6",
    max_tokens=4096,
    tools=[read_file],
    messages=[{"role": "user", "content": " ".join(sys.argv[1:]) or "Describe this project."}],
    cache_control={"type": "ephemeral"},
    thread=False,  # with a thread, the history is on the server, where it cannot be cut
)
print("".join(block.text for block in runner.until_done().content if block.type == "text"))
