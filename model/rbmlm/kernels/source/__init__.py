"""Kernels for models that read the source sentence: aligning it, and adding its rows."""
