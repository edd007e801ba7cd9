"""Restricted Boltzmann machine language models: the model, its file and its scorer."""

import lazy_loader

from rbmlm.forking import without_fork

__version__ = "0.1.0"

# __init__.pyi lists the exports. Each loads on first use, so that this import loads no numba.
_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


@without_fork
def __getattr__(name: str) -> object:
    """Keep the export, so that later uses never wait for the lock."""
    return globals().setdefault(name, _export(name))
