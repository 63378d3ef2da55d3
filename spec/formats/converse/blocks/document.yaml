type: document
summary: A PDF or a text. An Office file, or one that is stored in S3, has no equivalent.
places: [user, result]
fields:
  document.name: {to: title, otherwise: document}
  document.context: {to: context, optional: true}
  document.citations: {to: citations, optional: true}
forms:
  - is: document
    when: {document.format: pdf}
    sets: {source.type: base64, source.media_type: application/pdf}
    fields: {document.source.bytes: {to: source.data, as: base64}}
  # Bedrock takes `source.text` only in a document that can be cited.
  - is: document
    adds: {document.format: txt}
    sets: {source.type: text, source.media_type: text/plain, citations.enabled: true}
    when: {document.citations.enabled: true}
    fields: {document.source.text: source.data}
  - is: document
    when: {document.format: [txt, md, csv, html]}
    sets: {source.type: text, source.media_type: text/plain}
    fields: {document.source.bytes: {to: source.data, as: utf8}}
  - is: document
    adds: {document.format: txt}
    sets: {source.type: content}
    fields: {document.source.content: {to: source.content, holds: source}}
ignores: [document.format]
counts_as: document
