format: 2
type: text
summary: Prose. In a reply it may cite documents and search results.
roles: [system, user, assistant, result]
fields:
  text: {type: string, required: true}
  citations: {type: array}
prose: text
cites: citations
cost: {text: text}
