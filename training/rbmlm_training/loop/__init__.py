"""Running the epochs: threads, the state of a run, checkpoints and reports."""
