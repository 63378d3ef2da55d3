"""The formats of the APIs that a conversation can be converted to and from."""
