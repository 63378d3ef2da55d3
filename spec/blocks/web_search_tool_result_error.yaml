format: 2
type: web_search_tool_result_error
summary: Why a web search failed. It stands in place of the list of pages.
roles: []
fields:
  error_code: {type: string}
cacheable: false
cost: {error_code: text}
