type: image
summary: A picture, as base64, a URL or a file id.
roles: [user, result]
fields:
  source: {type: object, required: true}
  transformations: {type: object}
cost: {source: pixels}
frame: {old: 3, new: 3}
