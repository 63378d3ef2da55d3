type: guardContent
summary: Text or a picture for a guardrail to judge. It has no equivalent.
places: [system, user]
