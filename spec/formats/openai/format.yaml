# OpenAI's chat completions, as OpenAI, OpenRouter, LiteLLM and llama.cpp speak it.
title: OpenAI's chat completions
tag: type
tools: tools

roles: {system: system, developer: system, user: user, assistant: assistant, tool: user, function: user}
keeps_alternating: true  # some chat templates, such as Gemma's, require it

message:
  reasoning_text: [reasoning, reasoning_content]
  ignores: [parsed]
  loses:
    name: No other format names a message's author.
    annotations: No other format has these notes on a reply's sources.
    provider_specific_fields: No other format has LiteLLM's extra fields.
    reasoning: No other format has a second form of a reply's thinking.
  lacks:
    order: Thinking comes before text, and text before calls. Results come before any other content.
    marker: Only a part can carry a cache marker. One on a call moves to the reply's text, if there is any.
    is_error: A tool message has no flag for a failure. Its text is kept.
    result_media: A tool message holds only text, so its images and files follow in a user message.

options:
  - fields: {model: model}
  - fields: {max_completion_tokens: {to: max_tokens, as: limit}}
  - fields: {max_tokens: {to: max_tokens, as: limit}}
  - fields: {stream: stream, stream_options: {to: stream_options, optional: true}}
  - fields: {stop: {to: stop_sequences, as: list}}
  - fields: {cache_control: cache_control}
  - fields: {thinking: thinking}
  - fields: {reasoning.max_tokens: thinking.budget_tokens}
    sets: {thinking.type: enabled}
  - when: {reasoning.effort: &efforts [medium, minimal, low, high, xhigh]}
    sets: {thinking.type: enabled}
  - when: {reasoning_effort: *efforts}
    sets: {thinking.type: enabled}
  - when: {reasoning.enabled: true}
    sets: {thinking.type: enabled}
  - fields: {tool_choice: {to: tool_choice.type, values: {auto: auto, none: none, required: any}}}
  - when: {tool_choice.type: function}
    fields: {tool_choice.function.name: tool_choice.name}
    sets: {tool_choice.type: tool}
  - when: {parallel_tool_calls: false}
    sets: {tool_choice.disable_parallel_tool_use: true}
  - fields: {response_format: output_format, response_format.json_schema.schema: output_format.schema}

reply_options:
  [n, stream_options, response_format, tool_choice, function_call, modalities, audio, prediction,
   logprobs, top_logprobs, logit_bias, web_search_options, grammar, json_schema]

usage:
  includes_cache: true
  fields:
    prompt_tokens: input_tokens
    completion_tokens: output_tokens
    prompt_tokens_details.cached_tokens: cache_read_input_tokens
    prompt_tokens_details.cache_write_tokens: cache_creation_input_tokens
    prompt_tokens_details.cache_creation_tokens: cache_creation_input_tokens
    prompt_tokens_details.cache_creation_token_details: cache_creation
    completion_tokens_details.reasoning_tokens: output_tokens_details.thinking_tokens

stop_reasons:
  stop: end_turn
  tool_calls: tool_use
  function_call: tool_use
  length: max_tokens
  content_filter: refusal

models:
  maybe_claude: claude|anthropic|opus|sonnet|haiku
  other_ids: '^(gpt-|o\d\b|gemini-|(openai|google|meta-llama|mistralai|x-ai)/)'
  # A gateway moves system messages and drops unsigned thinking itself, and takes ids of any letters.
  waived: {system: ".*", think-edit: ".*", id: ".*"}
  for_all: [surrogate]

rules:
  tool-order:
    check: results_follow
    role: tool
    calls: tool_calls
    remedy: Put the tool messages directly after the message that makes the calls.

signs:
  request: [max_completion_tokens, response_format, stream_options, parallel_tool_calls, reasoning_effort]
  message: [tool_calls, tool_call_id, function_call, reasoning_details]
  block: [image_url, input_audio, file]
  tool: [function]
