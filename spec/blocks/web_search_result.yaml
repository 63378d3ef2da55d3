format: 2
type: web_search_result
summary: One page that a web search found. Citations name it by its URL.
roles: []
fields:
  url: {type: string, required: true}
  title: {type: string}
  encrypted_content: {type: string}
  page_age: {type: string}
citable:
  kinds: [web_search_result_location]
  key: url
cacheable: false
cost: {url: text, title: text, encrypted_content: sealed}
frame: {old: 20, new: 26}
