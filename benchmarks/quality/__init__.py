"""Benchmarks of the models themselves, and of tasks other than translation."""
