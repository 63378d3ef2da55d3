format: 2
type: code_execution_tool_result
summary: The output of Python that the API ran.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: object, required: true}
answers: {link: server, id: tool_use_id}
cost: {content: text}
frame: {old: 9, new: 6}
