text_delta:
  text: {op: append, shown: true}
thinking_delta:
  thinking: {op: append}
  estimated_tokens: {op: ignore}
signature_delta:
  signature: {op: set}
input_json_delta:
  partial_json: {op: parse, into: input}
citations_delta:
  citation: {op: push, into: citations}
compaction_delta:
  content: {op: set}
  encrypted_content: {op: set}
