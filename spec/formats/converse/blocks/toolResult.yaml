type: toolResult
summary: The caller's answer to a call.
places: [user]
forms:
  - is: tool_result
    fields:
      toolResult.toolUseId: tool_use_id
      toolResult.content: {to: content, holds: result, otherwise: []}
      toolResult.status: {to: is_error, optional: true, values: {success: false, error: true}}
deltas:
  toolResult: {op: append, into: toolResult.content}
