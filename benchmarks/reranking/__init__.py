"""Benchmarks of what the models gain in n-best lists and inside Moses."""
