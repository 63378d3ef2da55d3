"""Giving the model back text that a cut took from it."""
