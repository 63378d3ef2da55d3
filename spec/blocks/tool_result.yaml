format: 2
type: tool_result
summary: The caller's answer to a call.
roles: [user]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: [string, array], budget_name: result, nullable: false}
  is_error: {type: boolean, nullable: false}
  status: {type: string, nullable: false}
  toolset_name: {type: string}
holds: content
answers: {link: client, id: tool_use_id, error: is_error, status: status, echoes: [toolset_name]}
cost: {content: content}
frame: {old: 9, new: 6}
