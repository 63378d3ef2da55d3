format: 2
type: advisor_tool_result
summary: A second model's advice.
roles: [assistant]
fields:
  tool_use_id: {type: string, required: true}
  content: {type: object, required: true}
answers: {link: server, id: tool_use_id}
cost: {content: text}
frame: {old: 9, new: 6}
