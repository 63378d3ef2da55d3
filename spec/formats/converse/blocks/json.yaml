type: json
summary: A tool's result as a JSON value. The model reads it as text.
places: [result]
forms:
  - is: text
    read_only: true
    fields: {json: {to: text, as: json_value}}
