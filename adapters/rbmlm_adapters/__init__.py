"""rbmlm within other programs, one module for each. The manual shows them."""
