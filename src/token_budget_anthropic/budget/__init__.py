"""`TokenBudget`: a state that records change, the engine that reads it, and saving."""
