type: function
summary: The definition of one of the caller's tools.
places: [tools]
forms:
  - fields:
      function.name: name
      function.description: {to: description, optional: true}
      function.parameters: {to: input_schema, optional: true}
      function.strict: {to: strict, optional: true}
