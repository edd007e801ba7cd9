"""Callables for batches of columns, as Ray Data and Hugging Face `datasets` pass them."""

from typing import Any

from rbmlm.document_scorer import DocumentScorer, GroupModels
from rbmlm.errors import InputError

__all__ = ["AddBits", "AddPerplexity"]


class AddBits:
    """Call it on a batch to add a column with each document's bits for each new character.

    A batch is a dict of columns, a pandas data frame or an Arrow table. A document with no text
    gets NaN. Each worker opens the model itself. If they share no disk, name it by a URL.

    Args:
        model: A likelihood model's file or URL, or a `Client`. With `group_by`, a dict of those,
            or a path with `{}` for the group's name.
        against: A model of bad or of general text, as for `rbmlm.DocumentScorer`.
        column: The column that holds the text.
        added_column: The column to add: by default `bits`, or for `AddPerplexity` `perplexity`.
        group_by: The column whose value chooses each document's model.

    Raises:
        ModelError: If a model cannot be opened.
        InputError: If a model gives no probabilities.
    """

    _DEFAULT_COLUMN, _measure = "bits", staticmethod(DocumentScorer.bits)

    def __init__(
        self,
        model: GroupModels,
        against: GroupModels | None = None,
        *,
        column: str = "text",
        added_column: str | None = None,
        group_by: str | None = None,
    ) -> None:
        self._scorer = DocumentScorer(model, against)
        self._scorer.bits([], [], groups=[] if group_by else None)  # fail before any work is done
        self._columns = {"column": column} | ({"group_by": group_by} if group_by else {})
        self._added_column = added_column or self._DEFAULT_COLUMN

    def __call__(self, batch: Any) -> Any:
        is_arrow = hasattr(batch, "append_column")
        names = batch.column_names if is_arrow else list(batch)
        for argument, name in self._columns.items():
            if name not in names:
                choices = ", ".join(map(str, names))
                raise InputError(f"there is no column {name}; give {argument}= one of: {choices}")
        columns = {argument: batch[name] for argument, name in self._columns.items()}
        values = self._measure(self._scorer, columns["column"], groups=columns.get("group_by"))
        if is_arrow:
            import pyarrow

            if self._added_column in names:
                batch = batch.drop_columns(self._added_column)
            return batch.append_column(self._added_column, pyarrow.array(values))
        batch[self._added_column] = values
        return batch


class AddPerplexity(AddBits):
    """Like `AddBits`, but it adds each document's perplexity."""

    _DEFAULT_COLUMN, _measure = "perplexity", staticmethod(DocumentScorer.perplexities)
