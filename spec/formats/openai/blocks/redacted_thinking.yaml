type: redacted_thinking
summary: Thinking that only the API can read, as LiteLLM sends it.
places: [thinking_blocks]
forms:
  - is: redacted_thinking
    fields: {data: data}
ignores: [index, text_offset]
