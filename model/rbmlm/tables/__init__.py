"""A model folded into the flat arrays that the kernels read."""
