format: 2
type: image
summary: A picture, as base64, a URL or a file id.
roles: [user, result]
fields:
  source: {type: object, required: true}
  transformations: {type: object}
formats:
  image/jpeg: '^\xff\xd8\xff'
  image/png: '^\x89PNG\r\n'
  image/gif: '^GIF8[79]a'
  image/webp: '^RIFF....WEBP'
cost: {source: pixels}
frame: {old: 3, new: 3}
