"""How kernels get compiled: numba's options, its cache, and instructions that it lacks."""
