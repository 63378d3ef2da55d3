"""Recovering from an error that the API answered with."""
