format: 2
type: document
summary: A PDF, a plain text or a list of blocks that a reply can cite.
roles: [user, result]
fields:
  source: {type: object, required: true}
  title: {type: string}
  context: {type: string}
  citations: {type: object}
holds: source.content
citable:
  kinds: [char_location, page_location, content_block_location]
  position: document_index
  switch: citations.enabled
formats: {application/pdf: '%PDF-'}
cost: {source: pages, source.content: content, title: text, context: text}
