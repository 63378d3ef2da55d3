type: refusal
summary: The model's refusal to answer. It has no equivalent.
places: [assistant]
