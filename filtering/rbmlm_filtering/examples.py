"""Find a few records from both ends of the ranking and from both sides of the cut."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rbmlm.arrays import Longs
from rbmlm.text.lines import printable
from rbmlm_filtering.selection import GROUP, ROW, Cut, Rows, Selection, has_text
from rbmlm_filtering.shards import Shard
from rbmlm_records.opening import RecordReader

# Whether the records are kept, and whether they are the lowest of those or the highest.
_KINDS = {
    "best kept": (True, 1),
    "worst kept": (True, -1),
    "best dropped": (False, 1),
    "worst dropped": (False, -1),
}
_SHOWN_CHARACTERS = 100
Examples = dict[str, list[tuple[float, str]]]  # for each kind, the scores and the texts' starts


def find_examples(
    reader: RecordReader, shards: Sequence[Shard], selection: Selection, cut: Cut, count: int
) -> list[Examples]:
    """Return each group's examples, `count` of each kind, from the best to the worst."""
    chosen, start = dict.fromkeys(_KINDS, (np.empty(0, ROW), np.empty(0, np.int64))), 0
    for rows, kept in selection.judged(cut):
        for kind, (is_kept, sign) in _KINDS.items():
            new = np.flatnonzero(has_text(rows) & (kept == is_kept))
            own, numbers = (
                np.append(chosen[kind][0], rows[new]),
                np.r_[chosen[kind][1], start + new],
            )
            firsts = _first_of_each_group(own, cut.measure, sign, count)
            chosen[kind] = own[firsts], numbers[firsts]
        start += len(rows)
    wanted = np.unique(np.concatenate([numbers for _, numbers in chosen.values()]))
    texts = dict(_texts_at(reader, shards, wanted))
    examples: list[Examples] = [defaultdict(list) for _ in range(selection.groups)]
    for kind, (rows, numbers) in chosen.items():
        for at in np.argsort(rows[cut.measure], kind="stable"):
            examples[rows[GROUP][at]][kind].append(
                (float(rows[cut.measure][at]), texts[numbers[at]])
            )
    return examples


def _first_of_each_group(rows: Rows, measure: str, sign: int, count: int) -> Longs:
    order = np.lexsort((sign * rows[measure], rows[GROUP]))
    groups = rows[GROUP][order]
    return np.asarray(order[np.arange(len(order)) - np.searchsorted(groups, groups) < count])


def _texts_at(
    reader: RecordReader, shards: Sequence[Shard], numbers: Longs
) -> Iterator[tuple[int, str]]:
    """Read some records again, by their sorted numbers among all. Only their shards are opened."""
    stop = 0
    for shard in shards:
        start, stop = stop, stop + shard.scores.stat().st_size // ROW.itemsize
        if not (left := numbers[(start <= numbers) & (numbers < stop)].tolist()):
            continue
        form, batches = reader.open(shard.inputs[0])
        while left and (batch := next(batches, None)):
            while left and (at := left[0] - start) < len(batch.places):
                text = " ".join((form.texts(batch.part(slice(at, at + 1)))[0] or "").split())
                ellipsis = "…" * (len(text) > _SHOWN_CHARACTERS)
                yield left.pop(0), printable(text[:_SHOWN_CHARACTERS]) + ellipsis
            start += len(batch.places)
