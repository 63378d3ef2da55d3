format: 2
type: thinking
summary: Reasoning. The text may be a summary or empty; the signature holds the whole.
roles: [assistant]
fields:
  thinking: {type: string, required: true}
  signature: {type: string}
bound: signature
cacheable: false
cost: {thinking: text, signature: reasoning}
frame: {old: 8, new: 2}
