type: reasoning.summary
summary: A summary of another family's thinking, as OpenRouter sends it.
places: [reasoning_details]
forms:
  - is: thinking
    read_only: true
    fields: {summary: thinking}
ignores: [index, id, format]
