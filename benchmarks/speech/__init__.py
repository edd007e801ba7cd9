"""Recognition of synthetic speech, with a model in the search."""
