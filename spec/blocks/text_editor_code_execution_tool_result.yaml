format: 2
type: text_editor_code_execution_tool_result
summary: The outcome of viewing, creating or editing a file in the container.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: object, required: true}
answers: {link: server, id: tool_use_id}
cost: {content: text}
frame: {old: 9, new: 6}
