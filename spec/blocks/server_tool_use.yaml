format: 2
type: server_tool_use
summary: A call to a tool that the API runs itself.
roles: [assistant]
fields:
  id: {type: string, required: true}
  name: {type: string, required: true}
  input: {type: object, required: true}
  caller: {type: object, nullable: false}
calls: {link: server, id: id, name: name}
refers: caller.tool_id
cost: {name: name, input: arguments}
frame: {old: 26, new: 19}
