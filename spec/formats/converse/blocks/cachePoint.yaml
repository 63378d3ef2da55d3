type: cachePoint
summary: A cache marker, on the block before it.
places: [marker]
forms:
  - is: ephemeral
    when: {cachePoint.type: default}
    fields: {cachePoint.ttl: {to: ttl, optional: true}}
