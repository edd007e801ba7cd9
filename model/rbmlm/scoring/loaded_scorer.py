"""What the scorers that `load` returns have in common, for the server and the adapters."""

import abc
from collections.abc import Sequence

from rbmlm.api.decoder import TokenDecoder
from rbmlm.api.scorer import Scorer
from rbmlm.api.values import ModelInfo
from rbmlm.files import PathLike
from rbmlm.scoring.engine import Engine


class LoadedScorer(Scorer):
    """A model in this process: an rbmlm model, a KenLM one, or a mixture."""

    def __init__(self, info: ModelInfo, engines: Sequence[Engine] = ()) -> None:
        super().__init__()
        self._info = info
        self.engines = engines  # of the rbmlm models within it

    @property
    def info(self) -> ModelInfo:
        return self._info

    @abc.abstractmethod
    def decoder(self, *, lookahead: bool = True) -> TokenDecoder: ...

    @abc.abstractmethod
    def copy_to(self, path: PathLike) -> None:
        """Copy the model's file, with a mixture's members, so that the copy opens by itself."""

    def check_takes_words(self) -> None:
        """Raise ModelError if the caller would have to cut words into the model's pieces."""
