format: 2
type: fallback
summary: Marks where another model took over a reply. It is not in the prompt.
roles: [assistant]
fields:
  from: {type: object, required: true}
  to: {type: object, required: true}
  trigger: {type: object}
hands_over:
  model: to.model
  voids: [thinking, redacted_thinking, connector_text, tool_use]
cacheable: false
