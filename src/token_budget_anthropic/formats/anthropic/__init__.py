"""Conversion between a budget's messages and the API's, driven by compiled specs."""
