"""A step for datatrove's pipelines."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from datatrove.pipeline.filters.base_filter import BaseFilter

from rbmlm.api.documents import as_perplexities
from rbmlm.document_scorer import DocumentScorer, GroupModels
from rbmlm.errors import InputError

__all__ = ["PerplexityFilter"]


class PerplexityFilter(BaseFilter):  # type: ignore[misc]
    """Puts each document's bits and perplexity into its metadata, and drops those beyond limits.

    A document with no text is dropped too. Each worker opens the model itself. If they share no
    disk, name it by a URL.

    Args:
        model: A likelihood model's file or URL, or a `Client`. With `group_by`, a dict of those,
            or a path with `{}` for the group's name.
        against: A model of bad or of general text, as for `rbmlm.DocumentScorer`.
        max_bits: The most bits for each new character that are kept; or a dict with each group's.
        min_perplexity: The lowest perplexity that is kept.
        max_perplexity: The highest.
        group_by: The key in the metadata whose value chooses each document's model.
        bits_field: The key in the metadata for the bits.
        field: The key for the perplexity.
        exclusion_writer: A writer for the documents that are dropped.
        batch_size: How many documents are scored at once.

    Raises:
        ModelError: If a model cannot be opened.
        InputError: If a model gives no probabilities, or a group has no limit.
    """

    name = "rbmlm perplexity"

    def __init__(
        self,
        model: GroupModels,
        against: GroupModels | None = None,
        *,
        max_bits: float | Mapping[str, float] | None = None,
        min_perplexity: float | None = None,
        max_perplexity: float | None = None,
        group_by: str | None = None,
        bits_field: str = "bits",
        field: str = "perplexity",
        exclusion_writer: Any = None,
        batch_size: int = 100,
    ) -> None:
        super().__init__(exclusion_writer, batch_size)
        self._scorer = DocumentScorer(model, against)
        self._scorer.bits([], [], groups=[] if group_by else None)  # fail before any work is done
        if isinstance(max_bits, Mapping) and not (
            group_by and max_bits.keys() >= {*self._scorer.groups}
        ):
            raise InputError("a dict of max_bits needs group_by, and a limit for each model")
        self.max_bits, self.group_by, self.bits_field = max_bits, group_by, bits_field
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
        groups = [each.metadata.get(self.group_by) for each in batch] if self.group_by else None
        bits, logs = self._scorer.measure((each.text for each in batch), groups=groups)
        return list(map(self._judge, batch, bits.tolist(), as_perplexities(logs).tolist()))

    def _judge(self, doc: Any, bits: float, perplexity: float) -> bool | tuple[bool, str]:
        if math.isnan(bits):
            return False, "no_text"
        doc.metadata.update({self.bits_field: bits, self.field: perplexity})
        limit = self.max_bits
        if isinstance(limit, Mapping):
            limit = limit[doc.metadata[self.group_by]]
        if limit is not None and bits > limit:
            return False, "high_bits"
        if self.min_perplexity is not None and perplexity < self.min_perplexity:
            return False, "low_perplexity"
        if self.max_perplexity is not None and perplexity > self.max_perplexity:
            return False, "high_perplexity"
        return True
