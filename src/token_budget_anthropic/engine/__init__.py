"""Making a conversation valid and small enough: the one path behind `get_context` and `fit_request`."""
