"""What each caller sends and what it costs: prices, monthly usage, and budgets."""
