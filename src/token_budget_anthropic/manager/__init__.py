"""`BudgetManager`: scopes, accounts, stores, and the exchange that every client drives."""
