type: searchResult
summary: A passage from the caller's own search that a reply can cite.
places: [user, result]
forms:
  - is: search_result
    fields:
      searchResult.source: source
      searchResult.title: title
      searchResult.content: {to: content, holds: source}
      searchResult.citations: {to: citations, optional: true}
