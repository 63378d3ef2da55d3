type: audio
summary: Sound. It has no equivalent.
places: [user]
counts_as: document
