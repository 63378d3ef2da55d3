type: toolUse
summary: A call to one of the caller's tools. A call to one of Bedrock's own has no equivalent.
places: [assistant]
forms:
  - is: tool_use
    unless: {toolUse.type: server_tool_use}
    fields:
      toolUse.toolUseId: id
      toolUse.name: name
      toolUse.input: {to: input, as: object, default: {}}
lacks:
  caller: A call does not say who made it.
deltas:
  toolUse.input: {op: parse}
