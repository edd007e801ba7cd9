"""Ways to look into a model: gaps, word vectors and hidden features."""
