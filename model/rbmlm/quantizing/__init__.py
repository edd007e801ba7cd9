"""Round a model's weights to 8 or 16 bits. `rounding.py` is the way in."""
