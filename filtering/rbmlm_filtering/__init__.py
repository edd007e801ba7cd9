"""Score documents, and keep the best of a corpus. `run.py` is the whole job."""
