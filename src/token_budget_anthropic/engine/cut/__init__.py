"""Making a conversation smaller: what must stay, what goes, and what is written in its place."""
