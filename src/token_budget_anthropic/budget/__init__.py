"""`TokenBudget`: joins the converter, the counter and the fitter to the core's buffer."""
