"""The saved form of a budget."""
