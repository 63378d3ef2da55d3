"""Token counts: text, media, whole requests, and what `usage` has taught."""
