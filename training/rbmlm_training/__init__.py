"""Train rbmlm models, induce word classes, and evaluate."""

import lazy_loader

# __init__.pyi lists the exports. Each loads on first use, so that this import loads no numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
