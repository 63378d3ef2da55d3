# The API's names and figures that hold for every model, as of 2027-01-02.

usage:
  prompt: [input_tokens, cache_creation_input_tokens, cache_read_input_tokens]
  cached: cache_read_input_tokens
  output: output_tokens
  reasoning: output_tokens_details.thinking_tokens
  server_calls: server_tool_use
  passes: iterations
  own_passes: [message, fallback_message]

replies:
  cut_short: [max_tokens, model_context_window_exceeded, refusal, server_timeout, stop_sequence]
  discarded: [schema_enforcement_failed]
  left_out: incomplete_content
  edits: context_management.applied_edits
  cleared: cleared_input_tokens

options:
  kept: [model, max_tokens, cache_control, thinking, tool_choice, output_config, output_format, speed]
  noted: [container, mcp_servers, resumption, fallback_credit_token]
  manual_thinking: {path: thinking.type, value: enabled}
  server_drops_stale: {path: thinking.block_binding.prefix_mismatch_behavior, value: drop_block}
  continues_thread: {path: thread.type, value: continue}

written_sources: {text: document, content: document}

cache_lookback: 20
cache:
  written: cache_creation_input_tokens
  ignored_line: "x-anthropic-billing-header:"

costs:
  image_patch: 28
  signature_bytes: 290
  citing: 1.35
  unbilled_call: 45

sources:
  encoded: base64
  plain: {type: text, media_type: text/plain}
  plain_labels: [text/, application/json]

resuming: [resumption, fallback_credit_token]
resume_tokens: [resumption.token, fallback_credit_token]
trimming: [context_management, compaction]
compacting: compaction
task_budget: output_config.task_budget

server_edits:
  path: context_management.edits
  in_tokens: input_tokens
  default_triggers: {clear_tool_uses_20250919: 100000, compact_20260112: 150000}

openai:
  roles: [tool, function, developer]
  keys: [tool_calls, function_call]
  blocks: [image_url, input_audio, input_text, input_image, input_file, output_text]
