"""A model's first weights, and their layout while it trains."""
