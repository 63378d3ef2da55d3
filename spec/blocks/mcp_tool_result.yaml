format: 2
type: mcp_tool_result
summary: An MCP server's answer.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: [string, array], nullable: false}
  is_error: {type: boolean, nullable: false}
holds: content
answers: {link: mcp, id: tool_use_id}
cost: {content: content}
frame: {old: 9, new: 6}
