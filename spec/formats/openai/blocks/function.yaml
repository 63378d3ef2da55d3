type: function
summary: A call to one of the caller's tools.
places: [tool_calls]
forms:
  - is: tool_use
    fields:
      id: id
      function.name: name
      function.arguments: {to: input, as: json_text, default: {}}
ignores: [index, function.parsed_arguments]
lacks:
  caller: A call does not say who made it.
