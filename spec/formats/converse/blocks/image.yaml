type: image
summary: A picture, as bytes. One that is stored in S3 has no equivalent.
places: [user, result]
forms:
  - is: image
    sets: {source.type: base64}
    fields:
      image.format:
        to: source.media_type
        values: {png: image/png, jpeg: image/jpeg, gif: image/gif, webp: image/webp}
      image.source.bytes: {to: source.data, as: base64}
counts_as: image
