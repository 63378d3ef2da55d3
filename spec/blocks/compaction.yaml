format: 2
type: compaction
summary: The API's own summary, which stands for everything before it.
roles: [assistant]
fields:
  content: {type: string}
  encrypted_content: {type: string}
  signature: {type: string}
  tool_changes: {type: array}
holds: tool_changes
restarts: {when: [content, encrypted_content], signature: signature}
cost: {content: text, tool_changes: content}
frame: {old: 70, new: 90}
