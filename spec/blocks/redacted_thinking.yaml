format: 2
type: redacted_thinking
summary: Reasoning that only the API can read.
roles: [assistant]
fields:
  data: {type: string, required: true}
bound: data
cacheable: false
cost: {data: reasoning}
frame: {old: 8, new: 2}
