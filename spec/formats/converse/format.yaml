# Amazon Bedrock's Converse API. A request is boto3's keyword arguments.
title: Bedrock's Converse
tools: toolConfig.tools

roles: {system: system, user: user, assistant: assistant}

options:
  - fields: {modelId: model}
  - fields: {inferenceConfig.maxTokens: max_tokens}
  - fields: {inferenceConfig.stopSequences: stop_sequences}
  - fields: {additionalModelRequestFields.thinking: thinking}
  - fields: {additionalModelRequestFields.output_config: output_config}
  - when: {toolConfig.toolChoice.auto: {}}
    sets: {tool_choice.type: auto}
  - when: {toolConfig.toolChoice.any: {}}
    sets: {tool_choice.type: any}
  - fields: {toolConfig.toolChoice.tool.name: tool_choice.name}
    sets: {tool_choice.type: tool}
  - fields:
      outputConfig.textFormat: output_format
      outputConfig.textFormat.structure.jsonSchema.schema: {to: output_format.schema, as: json_text}

reply_options:
  - outputConfig.textFormat
  - additionalModelRequestFields.stop_sequences
  - additionalModelRequestFields.tool_choice
  - additionalModelRequestFields.output_format

usage:
  fields:
    inputTokens: input_tokens
    outputTokens: output_tokens
    cacheReadInputTokens: cache_read_input_tokens
    cacheWriteInputTokens: cache_creation_input_tokens
    cacheDetails: {to: cache_creation, as: tokens_by_ttl}

stop_reasons:
  guardrail_intervened: refusal
  content_filtered: refusal
  malformed_tool_use: max_tokens

models:
  # An ARN whose last part has no dot names no model.
  maybe_claude: 'claude|^arn:.*/[^./]*$'
  platform: bedrock
  without_cache: [2, 2-1, instant-1, 3-haiku, 3-sonnet, 3-opus, 3-5-sonnet]
  other_ids: '^([\w-]+\.)?(amazon|meta|mistral|cohere|ai21|deepseek|qwen|openai|google|moonshot\w*|nvidia|writer)\.'
  # By the models that were recorded to take a request that breaks the rule.
  waived: {id: ".*", first: 'claude-[a-z]+-\d', media: claude-3}
  limits: {document: 5}
  pdfs:
    - {ids: 'claude-(v2|instant|3)', text_unless_cited: true}  # recorded on Claude 2 and Sonnet 3.7
    - {ids: claude-sonnet-4-5, skipped_in_results: true}  # recorded: the model says that it got nothing
    # Recorded on Sonnet 5, and assumed for the other models that take large images.
    - {ids: 'claude-[a-z]+-(4-[78]|[5-9])', page_tokens: 4830}
  for_all: [surrogate, empty, blank-system, first, cite]

nested: toolResult.content

rules:
  alternate:
    check: alternating
    except_models: titan
    remedy: Merge neighbouring messages of one role.
  tool-config:
    check: needs_tools
    except_models: '^arn:.*:prompt/'  # a managed prompt defines its own tools
    parts: [toolUse, toolResult]
    keep: [text, image, document]
    remedy: Declare the tools, or send the calls and their results as text.
  blank:
    check: not_blank
    parts: [text]
    except_after: [document]
    remedy: Leave the block out.
  tool-id:
    check: pattern
    fields: [toolUse.toolUseId, toolResult.toolUseId]
    characters: a-zA-Z0-9_.:-
    longest: 64
    is_id: true
    remedy: Use 1 to 64 letters, digits and _.:- in the call and in its result.
  tool-name:
    check: pattern
    fields: [toolUse.name, toolSpec.name]
    characters: a-zA-Z0-9_-
    longest: 64
    remedy: Use 1 to 64 letters, digits, _ and -.
  document-name:
    check: pattern
    fields: [document.name]
    characters: 'a-zA-Z0-9 _()\[\]-'
    longest: 200
    remedy: Use 1 to 200 letters, digits, single spaces, hyphens, parentheses and square brackets.
  document-unique:
    check: unique
    fields: [document.name]
    remedy: Give each document a name of its own.
  document-text:
    check: needs_beside
    parts: [document]
    add: {text: "[attached]"}
    remedy: Add a text block to the message.
  cache-point:
    check: not_after
    parts: [cachePoint]
    after: [document, video]
    remedy: Put the cache point after a block that is not a document or a video.
  images:
    check: at_most
    parts: [image]
    most: 20
    remedy: Spread the images over several turns.

signs:
  request: [modelId, inferenceConfig, toolConfig, additionalModelRequestFields]
