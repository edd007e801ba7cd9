"""A step for datatrove's pipelines."""

import math
from collections.abc import Sequence
from typing import Any

from datatrove.pipeline.filters.base_filter import BaseFilter

from rbmlm.api.scorer import Scorer
from rbmlm.document_scorer import DocumentScorer
from rbmlm.files import PathLike

__all__ = ["PerplexityFilter"]


class PerplexityFilter(BaseFilter):  # type: ignore[misc]
    """Puts each document's perplexity into its metadata, and drops those beyond the limits.

    A document with no text is dropped too. Each worker opens the model itself. If they share no
    disk, name it by a URL.

    Args:
        model: A likelihood model's file or URL, or a `Client`.
        against: A general model, as for `rbmlm.DocumentScorer`.
        min_perplexity: The lowest perplexity that is kept.
        max_perplexity: The highest.
        field: The key in the metadata.
        exclusion_writer: A writer for the documents that are dropped.
        batch_size: How many documents are scored at once.

    Raises:
        ModelError: If a model cannot be opened.
        InputError: If a model gives no probabilities.
    """

    name = "rbmlm perplexity"

    def __init__(
        self,
        model: Scorer | PathLike,
        against: Scorer | PathLike | None = None,
        *,
        min_perplexity: float | None = None,
        max_perplexity: float | None = None,
        field: str = "perplexity",
        exclusion_writer: Any = None,
        batch_size: int = 100,
    ) -> None:
        super().__init__(exclusion_writer, batch_size)
        self._scorer = DocumentScorer(model, against)
        self._scorer.check_probabilities()
        self.min_perplexity, self.max_perplexity, self.field = min_perplexity, max_perplexity, field

    def filter(self, doc: Any) -> bool | tuple[bool, str]:
        """Judge one document.

        Args:
            doc: datatrove's `Document`.

        Returns:
            True to keep it, or False and the reason.
        """
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: Sequence[Any]) -> list[bool | tuple[bool, str]]:
        """Judge several documents.

        Args:
            batch: datatrove's `Document`s.

        Returns:
            What `filter` does, for each.
        """
        values = self._scorer.perplexities(each.text for each in batch).tolist()
        return list(map(self._judge, batch, values))

    def _judge(self, doc: Any, perplexity: float) -> bool | tuple[bool, str]:
        if math.isnan(perplexity):
            return False, "no_text"
        doc.metadata[self.field] = perplexity
        if self.min_perplexity is not None and perplexity < self.min_perplexity:
            return False, "low_perplexity"
        if self.max_perplexity is not None and perplexity > self.max_perplexity:
            return False, "high_perplexity"
        return True
