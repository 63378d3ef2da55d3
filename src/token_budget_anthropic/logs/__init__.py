"""What `explain` and `replay` do with a log."""
