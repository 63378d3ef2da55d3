"""`BudgetManager`: scopes, accounts and stores around one exchange that does no I/O."""
