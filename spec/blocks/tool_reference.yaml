format: 2
type: tool_reference
summary: Loads a deferred tool. It costs that tool's definition.
roles: [result]
fields:
  tool_name: {type: string, required: true}
alone: true
loads_tool: tool_name
