type: citationsContent
summary: Prose with its citations.
places: [assistant]
forms:
  - is: text
    fields:
      citationsContent.content: {to: text, as: joined}
      citationsContent.citations: {to: citations, holds: citations}
deltas:
  citation: {op: push, into: citationsContent.citations, text_into: citationsContent.content}
