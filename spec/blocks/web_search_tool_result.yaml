format: 2
type: web_search_tool_result
summary: The pages that a web search found, or its error.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: [array, object], required: true}
  caller: {type: object, nullable: false}
holds: content
answers: {link: server, id: tool_use_id}
refers: caller.tool_id
cost: {content: content}
frame: {old: 9, new: 6}
