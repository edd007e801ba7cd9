"""Score one file, or one pair of parallel files, and write the records that are kept."""

import contextlib
import functools
import logging
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rbmlm.api.documents import as_perplexities
from rbmlm.arrays import Flags
from rbmlm.document_scorer import DocumentScorer
from rbmlm.errors import InputError
from rbmlm.files import PathLike, naming_write_errors, renamed_when_whole, text_outputs
from rbmlm.permissions import derived_from
from rbmlm.workers import map_on_cores
from rbmlm_filtering.selection import BITS, BROKEN, GROUP, LOG_PERPLEXITY, ROW, Cut, Rows
from rbmlm_records.formats import Batch, Format
from rbmlm_records.opening import RecordReader
from rbmlm_records.source_files import unmatched_line

_logger = logging.getLogger("rbmlm")

Side = TypeVar("Side")
Batches = Sequence[Batch]  # the same records of each side


class Shard(NamedTuple):
    """The paths of one side, or of two."""

    inputs: Sequence[PathLike]
    outputs: Sequence[PathLike | None]  # None is standard output
    scores: Path  # a file for `Selection`. It exists only when it is whole.
    rejected: Sequence[PathLike] = ()  # where the dropped records of the first sides go
    is_in_folder: bool = False

    @property
    def targets(self) -> list[PathLike | None]:
        """All the files that take records."""
        return [*self.outputs, *self.rejected]

    def for_targets(self, sides: Sequence[Side]) -> list[Side]:
        """Return, for each of `targets`, what belongs to its side."""
        return [*sides, *sides[: len(self.rejected)]]


@dataclass(frozen=True)
class Filter:
    """What is done to each shard."""

    reader: RecordReader
    scorers: Sequence[DocumentScorer]  # for the first side, and perhaps for the other
    group_by: str | None = None
    added: Sequence[str] = ()  # the measure for each of the reader's added fields
    private: Sequence[PathLike] = ()  # files besides the inputs that limit who may read an output
    processes: int = 1
    progress: bool = False
    for_standard_output: Callable[[bytes], bytes] = bytes

    @property
    def gives_probabilities(self) -> bool:
        """Whether all models are likelihood models."""
        return all(each.is_probability for each in self.scorers)

    def score(self, cut: Cut | None, shard: Shard) -> None:
        """Write the scores. With a cut, which must have only limits, write the outputs too."""
        forms, batches = self._open(shard)
        grouping = None if self.group_by is None else forms[0].reading(self.group_by)
        job, skipped = functools.partial(self._score_batches, shard, forms, grouping, cut), 0
        with contextlib.ExitStack() as held:
            file = held.enter_context(renamed_when_whole(shard.scores))
            write = held.enter_context(self._outputs(shard, forms)) if cut else None
            for rows, rendered in map_on_cores(job, batches, self.processes):
                file.write(rows.tobytes())
                skipped += int(np.count_nonzero(rows[BITS] == BROKEN))
                if write:
                    write(rendered)
        if skipped and shard.is_in_folder:
            _logger.warning("%s: skipped %d of its records as broken", forms[0].name, skipped)

    def copy(self, cut: Cut, shard: Shard) -> None:
        """Write the outputs, by the scores that `score` has left."""
        forms, batches = self._open(shard)
        changed = InputError(f"{forms[0].name}: changed while it was being filtered")
        with open(shard.scores, "rb") as file, self._outputs(shard, forms) as write:
            for sides in batches:
                rows = np.frombuffer(file.read(ROW.itemsize * len(sides[0].places)), ROW)
                if len(rows) < len(sides[0].places):
                    raise changed
                kept, cut = cut.apply(rows)
                write(self._render(shard, forms, sides, rows, kept))
            if file.read(1):
                raise changed

    def _score_batches(
        self,
        shard: Shard,
        forms: list[Format],
        grouping: Format | None,
        cut: Cut | None,
        sides: Batches,
    ) -> tuple[Rows, list[Any]]:
        texts = [form.texts(batch) for form, batch in zip(forms, sides, strict=True)]
        rows, groups = np.zeros(len(texts[0]), ROW), None
        if grouping:
            groups = grouping.texts(sides[0])
            pairs = zip(texts[0], groups, strict=True)
            texts[0] = [None if group is None else text for text, group in pairs]
            rows[GROUP] = list(self._group_numbers(grouping, sides[0], texts[0], groups))
        each = [
            one.measure(texts[at], texts[-1 - at], groups=groups if one.groups else None)
            for at, one in enumerate(self.scorers)
        ]
        rows[BITS], rows[LOG_PERPLEXITY] = np.mean(each, axis=0)
        for side in texts:
            if None in side:
                rows[BITS][[text is None for text in side]] = BROKEN
        return rows, self._render(shard, forms, sides, rows, cut.apply(rows)[0]) if cut else []

    def _group_numbers(
        self, form: Format, batch: Batch, texts: list[str | None], groups: list[str | None]
    ) -> Iterator[int]:
        for place, text, group in zip(batch.places, texts, groups, strict=True):
            try:
                yield self.scorers[0].group_number(text or "", group or "")
            except InputError as error:
                raise InputError(f"{form.where(place)}, {self.group_by}: {error}") from None

    def _render(
        self, shard: Shard, forms: list[Format], sides: Batches, rows: Rows, kept: Flags
    ) -> list[Any]:
        """Return the records for each of the shard's targets."""
        rendered = []
        for chosen, count in (
            (kept, len(sides)),
            (~kept & (rows[BITS] != BROKEN), len(shard.rejected)),
        ):
            values = [_written(rows[chosen], each) for each in self.added] if count else []
            rendered += [
                forms[at].render(sides[at], chosen.tolist(), values) for at in range(count)
            ]
        return rendered

    def _open(self, shard: Shard) -> tuple[list[Format], Iterator[Batches]]:
        first, *others = shard.inputs
        sides = [self.reader.open(first, progress=self.progress), *map(self.reader.open, others)]
        forms, batches = map(list, zip(*sides, strict=True))
        for form, path in zip(shard.for_targets(forms), shard.targets, strict=True):
            form.check_output(Path(path or "").name)
        return forms, _in_step(forms, batches) if others else zip(batches[0])

    @contextlib.contextmanager
    def _outputs(self, shard: Shard, forms: list[Format]) -> Iterator[Callable[[list[Any]], None]]:
        def write(rendered: list[Any]) -> None:
            for path, writer, records in zip(shard.targets, writers, rendered, strict=True):
                if path:
                    with naming_write_errors(path):
                        writer(records)
                else:
                    writer(self.for_standard_output(records))
                    sys.stdout.buffer.flush()

        with contextlib.ExitStack() as held:
            held.enter_context(derived_from(*shard.inputs, *self.private))
            named = iter(held.enter_context(text_outputs(*filter(None, shard.targets))))
            files = [next(named) if path else sys.stdout.buffer for path in shard.targets]
            pairs = zip(shard.for_targets(forms), files, strict=True)
            writers = [held.enter_context(form.writer(file)) for form, file in pairs]
            yield write


def _written(rows: Rows, measure: str) -> list[float | None]:
    """Return the values for an added field. Six digits are all that a score has."""
    scores = rows[measure].astype(np.float64)
    values = (scores if measure == BITS else as_perplexities(scores)).tolist()
    return [None if math.isnan(each) else float(f"{each:.6g}") for each in values]


def _in_step(forms: list[Format], sides: list[Iterator[Batch]]) -> Iterator[Batches]:
    """Yield equally many records of two files. Either may have more blank lines at its end."""
    heads, count = [next(each, None) for each in sides], 0
    while heads[0] and heads[1]:
        both = [heads[0], heads[1]]
        count += (size := min(len(each.places) for each in both))
        yield [each.part(slice(size)) for each in both]
        heads = [
            each.part(slice(size, None)) if len(each.places) > size else next(later, None)
            for each, later in zip(both, sides, strict=True)
        ]
    for at, head in enumerate(heads):
        if head and _have_text(forms[at], head, sides[at]):
            raise unmatched_line(forms[at].name, forms[1 - at].name, count)


def _have_text(form: Format, first: Batch, others: Iterable[Batch]) -> bool:
    batches = (batch for part in ([first], others) for batch in part)
    return any(text is None or text.strip() for batch in batches for text in form.texts(batch))
