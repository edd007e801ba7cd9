"""Compiled training code. `rbmlm_training.reference` has the same in plain numpy."""
