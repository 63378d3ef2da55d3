"""Errors, events and plain JSON values. Knows nothing of any one API."""
