format: 2
type: mcp_tool_use
summary: A call to a tool on an MCP server.
roles: [assistant]
fields:
  id: {type: string, required: true}
  name: {type: string, required: true}
  server_name: {type: string, required: true}
  input: {type: object, required: true}
calls: {link: mcp, id: id}
cost: {name: name, server_name: name, input: arguments}
frame: {old: 26, new: 19}
