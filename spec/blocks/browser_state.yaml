format: 2
type: browser_state
summary: The tabs that are open after a browser tool call.
roles: [result]
fields:
  tabs: {type: array, required: true}
  state_changes: {type: array}
cost: {tabs: text, state_changes: text}
