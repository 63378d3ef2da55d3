format: 2
type: tool_addition
summary: Makes a tool available from here on, by name or by its definition.
roles: [system]
fields:
  tool: {type: object, required: true}
loads_tool: tool.name
defines_tool: tool.definition.name
cost: {tool.definition: text}
frame: {old: 20, new: 20}
