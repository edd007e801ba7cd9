"""Train rbmlm models, induce word classes, and evaluate."""

import lazy_loader

from rbmlm.compat.aliases import released_names

# __init__.pyi lists the exports. Each loads on first use, so that this import loads no numba.
_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = released_names(__name__, _export)
