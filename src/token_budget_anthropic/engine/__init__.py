"""Makes a conversation valid and small enough. A budget and `fit_request` both run this engine."""
