"""Parallel text: matching a corpus to its source, and aligning their words."""
