"""Messages, linked units, the buffer and strategies. Knows nothing of any one API."""
