"""Score one file, or one pair of parallel files, and write the records that are kept."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rbmlm.api.documents import as_perplexities
from rbmlm.arrays import Floats
from rbmlm.document_scorer import DocumentScorer
from rbmlm.errors import InputError
from rbmlm.files import PathLike, naming_write_errors, renamed_when_whole, text_outputs
from rbmlm.permissions import derived_from
from rbmlm.workers import map_on_cores
from rbmlm_filtering.selection import BROKEN, Cut
from rbmlm_records.formats import Batch, Format
from rbmlm_records.opening import RecordReader
from rbmlm_records.source_files import unmatched_line

_logger = logging.getLogger("rbmlm")

Batches = Sequence[Batch]  # the same records of each side


class Shard(NamedTuple):
    """The paths of one side, or of two."""

    inputs: Sequence[PathLike]
    outputs: Sequence[PathLike | None]  # None is standard output
    scores: Path  # a file for `Selection`. It exists only when it is whole.
    is_in_folder: bool = False


@dataclass(frozen=True)
class Filter:
    """What is done to each shard."""

    reader: RecordReader
    scorers: Sequence[DocumentScorer]  # for the first side, and perhaps for the other
    private: Sequence[PathLike] = ()  # files besides the inputs that limit who may read an output
    processes: int = 1
    progress: bool = False
    for_standard_output: Callable[[bytes], bytes] = bytes

    def score(self, cut: Cut | None, shard: Shard) -> None:
        """Write the scores. With a cut, which must keep all ties, write the outputs too."""
        forms, batches = self._open(shard)
        job, skipped = functools.partial(_score_batches, self.scorers, forms, cut), 0
        with contextlib.ExitStack() as held:
            file = held.enter_context(renamed_when_whole(shard.scores))
            write = held.enter_context(self._outputs(shard, forms)) if cut else None
            for scores, rendered in map_on_cores(job, batches, self.processes):
                file.write(scores.tobytes())
                skipped += int(np.count_nonzero(scores == BROKEN))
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
                scores = np.frombuffer(file.read(4 * len(sides[0].places)), np.float32)
                if len(scores) < len(sides[0].places):
                    raise changed
                write(_render(forms, sides, scores, cut))
                cut = cut.apply(scores)[1]
            if file.read(1):
                raise changed

    def _open(self, shard: Shard) -> tuple[list[Format], Iterator[Batches]]:
        first, *others = shard.inputs
        sides = [self.reader.open(first, progress=self.progress), *map(self.reader.open, others)]
        forms, batches = map(list, zip(*sides, strict=True))
        for form, path in zip(forms, shard.outputs, strict=True):
            form.check_output(Path(path or "").name)
        return forms, _in_step(forms, batches) if others else zip(batches[0])

    @contextlib.contextmanager
    def _outputs(self, shard: Shard, forms: list[Format]) -> Iterator[Callable[[list[Any]], None]]:
        def write(rendered: list[Any]) -> None:
            for path, writer, records in zip(shard.outputs, writers, rendered, strict=True):
                if path:
                    with naming_write_errors(path):
                        writer(records)
                else:
                    writer(self.for_standard_output(records))
                    sys.stdout.buffer.flush()

        with contextlib.ExitStack() as held:
            held.enter_context(derived_from(*shard.inputs, *self.private))
            named = iter(held.enter_context(text_outputs(*filter(None, shard.outputs))))
            files = [next(named) if path else sys.stdout.buffer for path in shard.outputs]
            pairs = zip(forms, files, strict=True)
            writers = [held.enter_context(form.writer(file)) for form, file in pairs]
            yield write


def _score_batches(
    scorers: Sequence[DocumentScorer], forms: list[Format], cut: Cut | None, sides: Batches
) -> tuple[Floats, list[Any]]:
    texts = [form.texts(batch) for form, batch in zip(forms, sides, strict=True)]
    each = [one.log_perplexities(texts[at], texts[-1 - at]) for at, one in enumerate(scorers)]
    scores = np.mean(each, axis=0).astype(np.float32)
    for side in texts:
        if None in side:
            scores[[text is None for text in side]] = BROKEN
    return scores, _render(forms, sides, scores, cut) if cut else []


def _render(forms: list[Format], sides: Batches, scores: Floats, cut: Cut) -> list[Any]:
    kept, values = cut.apply(scores)[0], []
    if forms[0].added_field is not None:  # six digits are all that a score has
        perplexities = as_perplexities(scores[kept].astype(np.float64)).tolist()
        values = [float(f"{each:.6g}") for each in perplexities]
    pairs = zip(forms, sides, strict=True)
    return [form.render(batch, kept.tolist(), values) for form, batch in pairs]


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
