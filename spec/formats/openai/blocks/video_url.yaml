type: video_url
summary: A film, as OpenRouter and vLLM take it. It has no equivalent.
places: [user]
counts_as: document
