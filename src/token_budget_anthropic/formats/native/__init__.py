"""Other APIs' formats, converted to and from Anthropic's shape by the specs in `spec/formats`.

A *part* is a piece of a message in such a format, and an *item* is a whole message. Converted, they are a
*block* and a *message*.
"""
