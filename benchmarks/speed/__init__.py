"""Benchmarks of time, memory and behaviour under load."""
