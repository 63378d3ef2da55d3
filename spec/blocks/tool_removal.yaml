format: 2
type: tool_removal
summary: Withdraws a tool from here on.
roles: [system]
fields:
  tool: {type: object, required: true}
cost: {tool.name: text}
frame: {old: 20, new: 20}
