format: 2
type: tool_use
budget_type: tool_call
summary: A call to one of the caller's tools.
roles: [assistant]
fields:
  id: {type: string, required: true}
  name: {type: string, required: true}
  input: {type: object, required: true, budget_name: arguments}
  caller: {type: object, nullable: false}
  toolset_name: {type: string}
calls: {link: client, id: id, name: name, name_length: 200}
refers: caller.tool_id
cost: {name: name, input: arguments}
frame: {old: 26, new: 19}
