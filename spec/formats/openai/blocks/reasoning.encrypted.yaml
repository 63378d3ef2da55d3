type: reasoning.encrypted
summary: Thinking that only the API can read, as OpenRouter sends it.
places: [reasoning_details]
forms:
  - is: redacted_thinking
    adds: {format: anthropic-claude-v1}
    fields: {data: data}
ignores: [index, id]
