"""Messages and blocks, as the library holds them. They never change."""
