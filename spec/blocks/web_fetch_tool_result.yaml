format: 2
type: web_fetch_tool_result
summary: A fetched page or PDF, as a document, or the fetch's error.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: object, required: true}
  caller: {type: object, nullable: false}
holds: content.content
answers: {link: server, id: tool_use_id}
refers: caller.tool_id
cost: {content.url: text, content.content: content}
frame: {old: 30, new: 36}
