# What the API's errors mean. docs/refusals.md says how to add one.
#
# A wording is plain text that the error contains. Case, quotes and white space do not matter, `...` skips a
# few words, and {size}, {limit} and the like take what stands there. Where several match, the wording that
# takes most wins, then a code, then the longest wording, then a status, then a sense, then a hint.
#
# A sense knows an error in words that nobody has listed: it has a word from each group under `all`, and none
# from `none`. Each is the start of a word or a phrase.

- cause: too-long
  limits: window
  codes: [model_max_prompt_tokens_exceeded]
  wordings:
    - too long ... {size} tokens > {limit}
    - "context limit: {size} + {reserve} > {limit}"
    - maximum context length is {limit} ... requested ... {total} tokens ... {reserve} in the
    - maximum context length is {limit} ... requested {reserve} output tokens ... {size} input tokens
    - maximum context length is {limit} tokens. However ... {size} tokens
    - maximum context length ... {limit} tokens
    - token count ... {size} ... exceeds the ... {limit}
    - input length ... {size} ... exceeds ... {limit}
    - maximum prompt length is {limit} ... contains {size}
    - "token limit: {limit} (requested: {size}"
    - Max Input Tokens={limit}, Got={size}
    - prompt is too long
    - prompt too long
    - input is too long
    - input too long
    - too many input tokens
    - exceed context limit
    - maximum context
    - exceeds the ... context
    - context length exceeded
    - context window exceed
    - prompt tokens exceed ... maximum
    - reduce the length of the messages
  senses:
    - all:
        - [prompt, input, context, ctx, conversation, chat, history, messages, sequence, window, kv cache,
           total tokens, request size, 上下文, 输入]
        - &too-much [exceed, too long, too large, too big, too many, too much, too small, overflow, overrun, oversize,
           overlong, surpass, longer than, larger than, greater than, bigger than, more tokens, over the, beyond,
           above the, not fit, cant fit, cannot fit, wont fit, doesnt fit, is full, exhausted, out of context,
           limit reached, reached the, reached its, hit the, shorten, shorter, reduce the, reduce your,
           truncat, over budget, out of room, out of space, no room, insufficient context, "tokens >", 超, 过长]
      none: &not-about-size [timeout, timed out, deadline, took too, too many requests, concurren, quota, credit,
        balance, billing, spend, daily, monthly, input should, input schema, input image, image size, image is, image exceed,
        image too, image dimension, pixel, too many tools, cache control, retries, retry limit]
    - all: [[token, length], *too-much]
      none: [max tokens, max completion, max output, max new, output token, budget tokens, name, description,
        schema, stop sequence, image, pdf, file, auth, bearer, access token, wait, quota, credit, balance, billing,
        daily, monthly]
    - all: [[request, message, text, content, query], [too long, too large, too big]]
      none: [took, taking, time, name, description, schema, header, url, uri, image, pdf, file]
    - all: [[prompt, input, context, conversation, messages], [token, length], [maximum, limit, at most, up to,
           less than, fewer than, must be under, "<=", range, max input, max context, max prompt]]
      none: *not-about-size

- cause: limit
  limits: request_bytes
  statuses: [413]
  codes: [request_too_large]
  wordings:
    - entity too large
    - payload too large
    - request exceeds the maximum
    - body too large
    - "payload size exceeds the limit: {limit} bytes"
    - at body failed ... length less than or equal to {limit}
    - "too many total text bytes: {size} > ... {limit}"
    - too many total text bytes

- cause: limit
  limits: media_limit
  blocks: [document]  # whose pages could not be counted
  wordings:
    - too much media ... images > {limit}
    - too many images and documents ... > {limit}
    - maximum of {limit} PDF pages

- cause: limit
  limits: media_limit
  wordings:
    - too much media
    - too many images

- cause: limit
  blocks: [document, web_search_tool_result]
  codes: [document_text_limit_exceeded]

- cause: image
  limits: image_bytes
  blocks: [image]
  wordings:
    - image exceeds ... bytes > {limit} bytes
    - image exceeds {megabytes} MB

- cause: image
  limits: image_edge
  blocks: [image]
  wordings:
    - "exceed max allowed size: {limit} pixels"
    - "many-image requests: {limit} pixels"
    - "max_side_length_pixels: {limit}"

- cause: media
  blocks: [image, document]
  codes: [media_processing_failed]
  wordings:
    - file format is invalid or unsupported

- cause: media
  blocks: [image, document]
  having: url
  codes: [media_download_failed]
  wordings:
    - unable to download
    - URL is disallowed
    - only HTTPS URLs
    - while trying to download

- cause: media
  teaches: {fetches_links: false}
  wordings:
    - URL ... sources are not supported

- cause: media
  teaches: {takes_images: false}
  blocks: [image]
  senses:
    - all:
        - [image, vision, multimodal, multi modal, visual]
        - [not support, doesnt support, unsupported, no support, support image, only supported, not accept,
           not allowed, not enabled, not available, text only, only text, not a multimodal, not a vision,
           unknown variant, no vision]
      none: [format, media type, mime, image/, size, url source, scheme, animated, dimension, pdf]

- cause: media
  blocks: [image, document, container_upload]
  having: file_id
  codes: [file_expired]
  wordings:
    - "file not found: {value}"

- cause: media
  blocks: [image]
  wordings:
    - could not process image
    - image was specified using
    - appears to be a image/
    - image does not match the provided media type
    - image cannot be empty
    - invalid image
    - unsupported image

- cause: media
  blocks: [image, document]
  having: data
  wordings:
    - invalid base64 data

- cause: media
  blocks: [document]
  wordings:
    - PDF specified
    - could not process PDF
    - document content cannot be empty

- cause: server-result
  blocks: [web_search_tool_result]
  wordings:
    - invalid encrypted_content
    - decrypt web search result

- cause: server-result
  blocks: [code_execution_tool_result]
  wordings:
    - invalid encrypted_stdout

- cause: server-result
  blocks: [advisor_tool_result]
  wordings:
    - advisor tool result ... could not be processed

- cause: stale-thinking
  teaches: {binds_thinking: true}
  all: true
  wordings:
    - is bound to a different conversation
    - not created in this conversation

- cause: stale-thinking
  wordings:
    - invalid signature in ... thinking
    - invalid data in redacted_thinking
    - thinking blocks ... cannot be modified
    - thinking block must contain
    - thought signature

- cause: stale-thinking
  all: true
  wordings:
    - first block must be thinking
    - when thinking is disabled
    - expected thinking or redacted_thinking

- cause: extra
  wordings:
    - ".{field}: Extra inputs are not permitted"
    - extraneous key [{field}]

- cause: cite
  blocks: [text]
  field: citations
  wordings:
    - invalid encrypted_index
    - index in document citation
    - could not find search result for citation

- cause: cite
  blocks: [document, search_result]
  field: citations
  all: true
  wordings:
    - citations must be either enabled or disabled

- cause: compact
  blocks: [compaction]
  codes:
    - compaction_signature_invalid
    - compaction_content_mismatch
    - compaction_tool_changes_mismatch
    - compaction_block_ambiguous
    - compaction_block_misplaced

- cause: ref
  blocks: [tool_reference]
  wordings:
    - tool reference {value} not found

- cause: ref
  blocks: [mcp_tool_listing]
  codes: [tool_reference_unresolved]

- cause: system
  teaches: {system_role: false}
  wordings:
    - role system is not supported
    - unexpected role system

- cause: system
  wordings:
    - role system must

- cause: first
  teaches: {user_first: true}
  wordings:
    - first message must use the user role
    - conversation must start with a user message

- cause: empty
  blocks: [text]
  blank: true
  all: true
  wordings:
    - text content blocks must
    - text field in the ContentBlock ... is blank

# The last resort, for an error that names a kind of block in words that are new.
- cause: media
  blocks: [image]
  hints: [image, images]

- cause: media
  blocks: [document]
  hints: [PDF, document]

- cause: stale-thinking
  hints: [thinking block, thinking blocks, redacted_thinking]

# Lint foresees the rest, so a budget seldom meets them. They name the cause in a log.

- cause: pair
  wordings:
    - "without tool_result blocks immediately after: {value}"
    - ids were found without tool_result

- cause: orphan
  wordings:
    - unexpected tool_use_id

- cause: single
  wordings:
    - must have a single result

- cause: unique
  wordings:
    - ids must be unique

- cause: id
  wordings:
    - "id: String should match pattern"

- cause: name
  wordings:
    - "tool_use.name: String should"
    - tool names must be unique

- cause: server
  blocks: [server_tool_use, mcp_tool_use]
  wordings:
    - with id {value} was found without a corresponding

- cause: async
  wordings:
    - entry for the wait tool

- cause: is-error
  wordings:
    - if is_error is true

- cause: mixed
  wordings:
    - all blocks must be of that type
    - cannot be mixed with other content

- cause: empty
  wordings:
    - at least one message is required
    - must have non-empty content

- cause: blank-system
  wordings:
    - "system: text content blocks must"

- cause: prefill
  wordings:
    - does not support assistant message prefill

- cause: trail
  wordings:
    - end with trailing whitespace

- cause: think-last
  wordings:
    - final block in an assistant message cannot be

- cause: cache-4
  wordings:
    - blocks with cache_control may be provided
    - cache_control cannot be set for

- cause: cache-ttl
  wordings:
    - must not come after a ttl

- cause: cache-place
  wordings:
    - cache_control may not be specified within
    - both defer_loading=true and cache_control

- cause: surrogate
  wordings:
    - surrogate in string
