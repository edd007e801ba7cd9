"""A callable for batches of columns, as Ray Data and Hugging Face `datasets` pass them."""

from typing import Any

from rbmlm.api.scorer import Scorer
from rbmlm.document_scorer import DocumentScorer
from rbmlm.errors import InputError
from rbmlm.files import PathLike

__all__ = ["AddPerplexity"]


class AddPerplexity:
    """Call it on a batch to add a column with each document's perplexity, or NaN for no text.

    A batch is a dict of columns, a pandas data frame or an Arrow table.

    Each worker opens the model itself. If they share no disk, name it by a URL.

    Args:
        model: A likelihood model's file or URL, or a `Client`.
        against: A general model, as for `rbmlm.DocumentScorer`.
        column: The column that holds the text.
        added_column: The column to add.

    Raises:
        ModelError: If a model cannot be opened.
        InputError: If a model gives no probabilities.
    """

    def __init__(
        self,
        model: Scorer | PathLike,
        against: Scorer | PathLike | None = None,
        *,
        column: str = "text",
        added_column: str = "perplexity",
    ) -> None:
        self._scorer = DocumentScorer(model, against)
        self._scorer.check_probabilities()
        self._column, self._added_column = column, added_column

    def __call__(self, batch: Any) -> Any:
        is_arrow = hasattr(batch, "append_column")
        if self._column not in (names := batch.column_names if is_arrow else list(batch)):
            choices = ", ".join(map(str, names))
            raise InputError(f"there is no column {self._column}; give column= one of: {choices}")
        values = self._scorer.perplexities(batch[self._column])
        if is_arrow:
            import pyarrow

            if self._added_column in names:
                batch = batch.drop_columns(self._added_column)
            return batch.append_column(self._added_column, pyarrow.array(values))
        batch[self._added_column] = values
        return batch
