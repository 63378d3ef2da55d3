type: text
summary: Prose.
places: [system, user, assistant, result, source]
forms:
  - is: text
    fields: {text: text}
deltas:
  text: {op: append, shown: true}
