type: text
summary: Prose.
places: [system, user, assistant, result]
forms:
  - is: text
    fields: {text: text}
lacks:
  citations: A text part has no citations. The text is kept.
