type: systemTool
summary: The name of one of Bedrock's own tools. It has no equivalent.
places: [tools]
