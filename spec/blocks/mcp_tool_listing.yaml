format: 2
type: mcp_tool_listing
summary: The tools that an MCP server offered.
roles: [assistant]
fields:
  mcp_server_name: {type: string, required: true}
  tools: {type: array, required: true}
cacheable: false
cost: {tools: text}
