"""Feature weights: their files, and the scores that they give a list."""
