# Facts about the API as of 2027-01-02. `source` is one of:
#   docs      Anthropic's documentation or its Python SDK
#   recorded  measured on public recordings of real calls
#   library   third-party client code
#   assumed   carried over from the nearest model, or scaled from the other tokenizer

# The first row whose `ids` match gives a model's facts, over `defaults`. A later Claude model that has
# no row gets `defaults`, which describe the newest.
# `tool_prompt` is for tool_choice auto, any and tool.
defaults:
  source: docs; cache_minimum assumed
  tokenizer: new
  window: 1000000
  keeps_thinking: true
  binds_thinking: true
  system_role: true
  prefill: false
  cache_minimum: 512
  media_limit: 600
  extra_frame: 0
  tool_prompt: [286, 406, 412]

# An id that names no family, such as a deployment's or a profile's ARN. Replies and refusals teach the rest.
unknown: {source: assumed, binds_thinking: false, prefill: true}

# Other vendors serve their own models in Anthropic's format too.
other_families:
  ids: '(?x) (?<![a-z0-9])
    ( (chat)?gpt | openai/o\d | ^o[134] | gemini | gemma | grok | (code|tiny)?llama | qwen | qwq | deepseek | kimi
    | moonshot(ai)? | (chat)?glm | minimax | (mis|mix|minis|magis|devs|codes|pix)tral | nemotron | ernie | doubao
    | hunyuan | mimo | olmo | smollm | jamba | phi-?\d | granite-?\d | command-[ar] | amazon\.(nova|titan) )
    (?![a-z])'
  unless: claude|opus|sonnet|haiku
  for_all: [surrogate]

models:
  # Accounts older than 2026-08-31 may not be held to binding on the 5.5 models and Fable 5.1.
  - {ids: [opus-5-6, sonnet-5-6, opus-5-5, sonnet-5-5, haiku-5-5], source: docs}
  - {ids: [fable-5-2, mythos-5-2, fable-5-1, mythos-5-1], source: docs; tool_prompt assumed}
  - ids: [fable-5, mythos-5]
    source: docs; tool_prompt recorded
    binds_thinking: false
    tool_prompt: [290, 410, 416]
  - ids: [opus-4-8]
    source: docs; tool_prompt recorded
    binds_thinking: false
    cache_minimum: 1024
    tool_prompt: [290, 410, 416]
  - {ids: [opus-5], source: docs, binds_thinking: false}
  # Sonnet 5 accepts a system role in `messages`, and ignores it, so it counts as taking none.
  - ids: [sonnet-5]
    source: docs; system_role library
    binds_thinking: false
    system_role: false
    cache_minimum: 1024
    tool_prompt: [354, 474, 480]
  - ids: [opus-4-7]
    source: docs; extra_frame recorded
    binds_thinking: false
    system_role: false
    cache_minimum: 2048
    extra_frame: 5
    tool_prompt: [675, 804, 810]
  - &v46
    ids: [opus-4-6]
    source: docs
    tokenizer: old
    binds_thinking: false
    system_role: false
    cache_minimum: 4096
    tool_prompt: [497, 589, 594]
  - {<<: *v46, ids: [sonnet-4-6], cache_minimum: 1024}
  - &v45
    <<: *v46
    ids: [opus-4-5]
    window: 200000
    media_limit: 100
    prefill: true
    tool_prompt: [496, 588, 593]
  - {<<: *v45, ids: [haiku-4-5], keeps_thinking: false}
  - &older {<<: *v45, ids: [sonnet-4-5], keeps_thinking: false, cache_minimum: 1024}
  - <<: *older
    ids: [sonnet-4, sonnet-4-0, opus-4, opus-4-0, opus-4-1, 3-7-sonnet]
    source: docs; tool_prompt recorded on Sonnet
    tool_prompt: [313, 315, 276]
  - {<<: *older, ids: [3-5-sonnet], source: recorded for auto; the rest assumed, tool_prompt: [294, 296, 257]}
  - ids: [3-5-haiku, 3-haiku]
    <<: *older
    source: recorded for auto; the rest assumed
    cache_minimum: 2048
    tool_prompt: [264, 336, 341]
  - {<<: *older, ids: [3-opus], source: recorded for auto; the rest assumed, tool_prompt: [533, 284, 289]}
  - {<<: *older, ids: [3-sonnet], source: recorded for auto; the rest assumed, tool_prompt: [159, 235, 240]}
  - {<<: *older, ids: [2, 2-0, 2-1, instant-1, instant-1-2], source: assumed}

# Tokens that the API adds around the content, by tokenizer generation.
tokenizers:
  old:
    source: recorded; image limits from docs
    table: old
    density: 1
    ctok: "3.0"
    request: 1
    turn: 3
    join: 1
    system: 0
    opening: 12
    manual_thinking: 29
    tool: 6
    serial_calls: 9
    deferred_tools: 0
    argument: 15
    parallel_calls: 34
    output_format: 85
    document: 38
    citations: 488
    citation: 32
    media_in_result: 11
    page: 1573
    image_edge: 1568
    image_tokens: 1568
    hidden_bytes_per_token: 2.8
  new:
    source: recorded; image limits from docs; opening, manual_thinking, parallel_calls and media_in_result assumed
    table: new
    density: 1.3
    ctok: "4.8"
    request: 2
    turn: 2
    join: 1
    system: 1
    opening: 12
    manual_thinking: 0
    tool: 7
    serial_calls: 0
    deferred_tools: 94
    argument: 14
    parallel_calls: 34
    output_format: 124
    document: 50
    citations: 716
    citation: 35
    media_in_result: 11
    page: 1578
    image_edge: 2576
    image_tokens: 4784
    hidden_bytes_per_token: 2.3

# A built-in tool's definition, by the start of its type. The first match wins.
builtin_tools:
  - {type: bash, old: 244, new: 325, source: docs}
  - {type: text_editor, old: 745, new: 974, source: docs}
  - {type: computer_toolset, old: 4230, new: 4230, source: docs}
  - {type: browser_toolset, old: 6320, new: 6320, source: docs}
  - {type: computer, old: 1234, new: 1600, source: docs; new assumed}
  - {type: web_search, old: 1710, new: 2425, source: recorded}
  - {type: web_fetch, old: 525, new: 760, source: recorded}
  - {type: code_execution, old: 1741, new: 2350, source: recorded; new assumed}
  - {type: memory, old: 1069, new: 1440, source: recorded; new assumed}
  - {type: tool_search_tool_regex, old: 213, new: 295, source: recorded; new assumed}
  - {type: tool_search, old: 188, new: 263, source: recorded}
  - {type: advisor, old: 580, new: 752, source: recorded; old assumed}
  - {type: allowed_callers, old: 777, new: 1050, source: recorded once; new assumed}  # for code that calls tools
  - {type: wait, old: 250, new: 325, source: assumed}
  - {type: "", old: 1500, new: 2000, source: assumed}

# A model id belongs to the first platform whose `mark` it contains, unless `platform=` names one.
platforms:
  - &bedrock {name: bedrock, mark: anthropic., request_bytes: 20000000, image_bytes: 5242880, user_first: true}
  - {<<: *bedrock, mark: ":bedrock:"}
  - {name: vertex, mark: "@", request_bytes: 30000000, image_bytes: 5242880, user_first: false}
  - &direct {name: direct, mark: "", request_bytes: 32000000, image_bytes: 10485760, user_first: false}
  - {<<: *direct, name: foundry}  # no id shows it; its limits are assumed

limits:
  source: docs; unseen_document assumed
  messages: 100000
  cache_markers: 4
  image_edge: 8000
  many_images: 20
  many_images_edge: 2000
  unseen_document: 15000
  async_tool: wait_
  implicit_tool: code_execution
