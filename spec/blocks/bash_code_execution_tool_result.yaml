format: 2
type: bash_code_execution_tool_result
summary: The output of a shell command that the API ran.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: object, required: true}
answers: {link: server, id: tool_use_id}
cost: {content: text}
frame: {old: 9, new: 6}
