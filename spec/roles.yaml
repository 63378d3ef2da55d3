roles:
  system: {sent_as: system, top_level: true}
  user: {sent_as: user}
  assistant: {sent_as: assistant, keeps_unknown: true}
  tool: {sent_as: user, holds_results: true}

links:
  client: {answered_by: user, id_prefix: "", id_characters: a-zA-Z0-9_-}
  server: {answered_by: assistant, id_prefix: srvtoolu_, id_characters: a-zA-Z0-9_}
  mcp: {answered_by: assistant, id_prefix: "", id_characters: a-zA-Z0-9_-}

unknown_blocks: {may_call: id, may_answer: tool_use_id}

echo:
  client_only: [parsed_output]
  citation_client_only: [file_id]
  never_null: [citations, caller]
  sdk_names: {from_: from}
  stray: [id, index, name, text, extras, annotations, _meta, meta, metadata, mimeType, partial_json,
    providerOptions, provider_specific_fields]
