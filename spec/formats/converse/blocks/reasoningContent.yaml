type: reasoningContent
summary: Thinking, plain or redacted.
places: [assistant]
forms:
  - is: thinking
    fields:
      reasoningContent.reasoningText.text: {to: thinking, default: ""}
      reasoningContent.reasoningText.signature: {to: signature, optional: true}
  - is: redacted_thinking
    fields: {reasoningContent.redactedContent: {to: data, as: ascii}}
deltas:
  reasoningContent.text: {op: append, into: reasoningContent.reasoningText.text}
  reasoningContent.signature: {op: append, into: reasoningContent.reasoningText.signature}
  reasoningContent.redactedContent: {op: append_bytes}
