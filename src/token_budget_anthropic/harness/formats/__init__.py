"""The harness for OpenAI's and Converse's formats: their fixtures, their invariants, and drafts for them."""
