format: 2
type: search_result
summary: A passage from the caller's own search that a reply can cite.
roles: [user, result]
fields:
  source: {type: string, required: true}
  title: {type: string, required: true}
  content: {type: array, required: true}
  citations: {type: object, nullable: false}
holds: content
alone: true
citable:
  kinds: [search_result_location]
  position: search_result_index
  switch: citations.enabled
cost: {source: text, title: text, content: content}
frame: {old: 38, new: 50}
