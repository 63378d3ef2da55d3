type: image_url
summary: A picture, as a link or a data URL.
places: [user, result]
forms:
  - is: image
    fields: {image_url.url: {to: source, as: image_url}}
  # As LiteLLM and older servers take it.
  - is: image
    fields: {image_url: {to: source, as: image_url}}
other_families_count: {when: {image_url.detail: low}, tokens: 85}  # from OpenAI's documentation
loses:
  image_url.detail: Only OpenAI lets the caller choose a picture's resolution.
