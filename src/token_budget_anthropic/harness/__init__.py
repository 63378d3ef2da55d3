"""Runs fixtures and traffic through adapters, and turns the results into reports and the matrix."""
