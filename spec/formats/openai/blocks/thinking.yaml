type: thinking
summary: Thinking, as LiteLLM sends it.
places: [thinking_blocks]
forms:
  - is: thinking
    fields:
      thinking: thinking
      signature: {to: signature, optional: true}
ignores: [index, text_offset]
