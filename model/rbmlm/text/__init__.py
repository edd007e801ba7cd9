"""Users' text: one reader and one normaliser for training, scoring and the server."""
