"""An agent on any version of the anthropic package. Usage: anthropic_agent.py TASK [--stream]"""

import sys
from pathlib import Path

import anthropic

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"name": "read_file", "description": "Read a file.", "input_schema": SCHEMA}]

client, messages = anthropic.Anthropic(), [{"role": "user", "content": sys.argv[1]}]
while True:
    request = {"model": "claude-opus-5-6", "max_tokens": 4096, "tools": TOOLS, "messages": messages}
    if "--stream" in sys.argv:
        with client.messages.stream(**request) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.messages.create(**request)
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": Path(block.input["path"]).read_text()}
        for block in reply.content
        if block.type == "tool_use"
    ]
    if not results:
        break
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
print(reply.content[-1].text)
