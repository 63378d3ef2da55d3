format: 2
type: tool_search_tool_result
summary: The deferred tools that a tool search loaded.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: object, required: true}
holds: content.tool_references
answers: {link: server, id: tool_use_id}
cost: {content.tool_references: content}
frame: {old: 9, new: 6}
