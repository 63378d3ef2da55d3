type: custom
summary: A tool that takes free text, or a call to one. It has no equivalent.
places: [tools, tool_calls]
