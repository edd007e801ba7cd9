"""Restricted Boltzmann machine language models: the model, its file and its scorer."""

from typing import TYPE_CHECKING

from rbmlm.errors import InputError, LimitError, ModelError, RbmlmError
from rbmlm.lazy import lazy_exports

if TYPE_CHECKING:
    from rbmlm.decoder import Decoder, Extension, State
    from rbmlm.interface import Scorer, Scores
    from rbmlm.model import Model
    from rbmlm.modelfile import read_model, write_model
    from rbmlm.scorer import LocalScorer, load
    from rbmlm.text.settings import TextSettings
    from rbmlm.vectors import WordVectors

__version__ = "0.1.0"
__all__ = [
    "Decoder",
    "Extension",
    "InputError",
    "LimitError",
    "LocalScorer",
    "Model",
    "ModelError",
    "RbmlmError",
    "Scorer",
    "Scores",
    "State",
    "TextSettings",
    "WordVectors",
    "load",
    "read_model",
    "write_model",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "decoder": ["Decoder", "Extension", "State"],
        "interface": ["Scorer", "Scores"],
        "model": ["Model"],
        "modelfile": ["read_model", "write_model"],
        "scorer": ["LocalScorer", "load"],
        "text.settings": ["TextSettings"],
        "vectors": ["WordVectors"],
    },
)
