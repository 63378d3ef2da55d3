type: reasoning.text
summary: Thinking, as OpenRouter and Snowflake send it.
places: [reasoning_details]
forms:
  - is: thinking
    adds: {format: anthropic-claude-v1}
    fields:
      text: {to: thinking, default: ""}
      signature: {to: signature, optional: true}
ignores: [index, id]
