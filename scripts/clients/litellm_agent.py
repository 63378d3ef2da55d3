"""An agent on LiteLLM. Usage: litellm_agent.py TASK [--stream] [--chat]

With `--chat` it sends OpenAI's format, as it would to OpenRouter.
"""

import json
import os
import sys
from pathlib import Path

import litellm

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "read_file", "description": "Read a file.", "parameters": SCHEMA},
    }
]

litellm.telemetry = False
url, streams = os.environ["ANTHROPIC_BASE_URL"], "--stream" in sys.argv
route = {"model": "anthropic/claude-opus-5-6", "api_base": url}
if "--chat" in sys.argv:
    route = {"model": "openrouter/anthropic/claude-opus-5-6", "api_base": f"{url}/v1"}

messages = [{"role": "user", "content": sys.argv[1]}]
while True:
    reply = litellm.completion(
        **route, api_key="unused", max_tokens=4096, tools=TOOLS, messages=messages, stream=streams
    )
    message = (litellm.stream_chunk_builder([*reply]) if streams else reply).choices[0].message
    if not message.tool_calls:
        break
    messages.append(message)
    for call in message.tool_calls:
        content = Path(json.loads(call.function.arguments)["path"]).read_text()
        messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
print(message.content)
