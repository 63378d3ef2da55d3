type: toolSpec
summary: The definition of one of the caller's tools.
places: [tools]
forms:
  - fields:
      toolSpec.name: name
      toolSpec.description: {to: description, optional: true}
      toolSpec.inputSchema.json: input_schema
      toolSpec.strict: {to: strict, optional: true}
