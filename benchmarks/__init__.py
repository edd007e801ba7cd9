"""Run each from the repository's root, such as `python -m benchmarks.speed.jobs --help`."""
