"""Training on Ray: workers train copies of the weights on their own shards, and merge them."""
