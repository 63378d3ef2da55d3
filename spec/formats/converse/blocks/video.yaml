type: video
summary: A film. It has no equivalent.
places: [user, result]
counts_as: document
