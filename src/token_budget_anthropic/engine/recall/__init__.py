"""The recall tool, with which the model reads text that a cut removed."""
