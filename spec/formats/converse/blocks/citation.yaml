type: citation
summary: The place in a document or a search result that a reply cites.
places: [citations]
fields:
  sourceContent: {to: cited_text, as: joined, default: ""}
forms:
  - is: char_location
    fields:
      title: {to: document_title, default: null}
      location.documentChar.documentIndex: document_index
      location.documentChar.start: start_char_index
      location.documentChar.end: end_char_index
  - is: page_location
    fields:
      title: {to: document_title, default: null}
      location.documentPage.documentIndex: document_index
      location.documentPage.start: start_page_number
      location.documentPage.end: end_page_number
  - is: content_block_location
    fields:
      title: {to: document_title, default: null}
      location.documentChunk.documentIndex: document_index
      location.documentChunk.start: start_block_index
      location.documentChunk.end: end_block_index
  - is: search_result_location
    fields:
      title: {to: title, default: null}
      source: source
      location.searchResultLocation.searchResultIndex: search_result_index
      location.searchResultLocation.start: start_block_index
      location.searchResultLocation.end: end_block_index
