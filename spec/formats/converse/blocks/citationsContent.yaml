type: citationsContent
summary: Prose with its citations. Citations with no prose have no equivalent.
places: [assistant]
forms:
  - is: text
    fields:
      citationsContent.content: {to: text, as: joined}
      citationsContent.citations: {to: citations, holds: citations}
  - is: text
    read_only: true
    fields:
      citationsContent.content: {to: text, as: joined}
counts_as: json
deltas:
  citation: {op: push, into: citationsContent.citations, text_into: citationsContent.content}
