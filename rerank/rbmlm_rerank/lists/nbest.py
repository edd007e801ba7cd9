"""A whole n-best list in memory, grouped by sentence."""

import array
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm.errors import InputError, LimitError
from rbmlm.files import PathLike
from rbmlm.text.subwords import STRAY_MARKERS, subwords_in
from rbmlm_rerank.features import parse_features
from rbmlm_rerank.lists.dialects.kaldi import RANK
from rbmlm_rerank.lists.formats import SEPARATOR, Block, ListFormat, without_ids
from rbmlm_rerank.lists.hypotheses import HypothesisReader
from rbmlm_rerank.lists.in_memory import block_of
from rbmlm_rerank.lists.reading import Encoding, ListReader

_logger = logging.getLogger("rbmlm")

MAX_SENTENCES = 10_000_000
_SAMPLE_HYPOTHESES = 5000


@dataclass
class NBestList:
    """An n-best list in memory. Make one with `read` or `from_hypotheses`.

    Hypotheses are numbered from 0, sentence by sentence, and in the file's order within each.

    Attributes:
        name: What error messages call the list.
        keys: The sentences' ids if they are names, and None if they are line numbers.
        starts: The number of each sentence's first hypothesis, and then the number of
            hypotheses. A sentence whose id is missing has none.
        texts: Each hypothesis, as plain words.
        dense: For each feature that every line must have, its values, [hypotheses, size].
        optional: For each other feature, the hypotheses that have it, and its values there.
        totals: The decoder's score of each hypothesis; NaN where a line has none.
        lines: Each hypothesis's line, in Moses' format and UTF-8.
        line_numbers: Each hypothesis's line number in the file.
        features_at: Which of a line's fields holds the features, counted from 0.
        form: How the list was read.
        encoding: The file's encoding and byte order mark.
    """

    name: str
    keys: list[str] | None
    starts: Longs
    texts: list[str]
    dense: dict[str, Doubles]
    optional: dict[str, tuple[Longs, Doubles]]
    totals: Doubles
    lines: list[bytes]
    line_numbers: Longs
    features_at: int
    form: ListFormat
    encoding: Encoding = field(default_factory=Encoding)

    @classmethod
    def read(
        cls, path: PathLike, form: ListFormat | None = None, *, sentences: int | None = None
    ) -> "NBestList":
        """Read a list from a file.

        Args:
            path: The file, which may be compressed; `-` for standard input; or ESPnet's folder.
            form: How to read it. By default its format is recognised.
            sentences: How many sentences there are, if the last ids may be missing.

        Returns:
            The list.

        Raises:
            InputError: If the file cannot be read, a line is malformed, or the ids do not fit.
            LimitError: If an id is beyond `sentences`, or beyond ten million.
        """
        form = form or ListFormat()
        reader = ListReader(path, form)
        nbest = cls._from_blocks(reader, reader.name, form, sentences)
        nbest.encoding = reader.encoding
        return nbest

    @classmethod
    def from_hypotheses(
        cls,
        hypotheses: Sequence[Sequence[str]],
        scores: Sequence[Sequence[float]] | None = None,
        *,
        features: Mapping[str, Sequence[Sequence[float]]] | None = None,
        ids: Sequence[str] | None = None,
        form: ListFormat | None = None,
    ) -> "NBestList":
        """Make a list from Python's own lists.

        Args:
            hypotheses: For each sentence, its hypotheses, best first.
            scores: The decoder's scores, nested like `hypotheses`; higher is better. They become
                the feature `Model0`. Without them, the negated rank becomes `Place0`.
            features: Further features by name, each nested like `hypotheses`.
            ids: A name for each sentence. By default they are numbered from 0.
            form: Only its `subwords`, `factor` and `normalize` apply.

        Returns:
            The list.

        Raises:
            InputError: If the lengths differ, or a name or value is not valid.
        """
        block = block_of(hypotheses, scores, features or {}, ids)
        return cls._from_blocks([block], "the list", form or ListFormat(), None)

    @classmethod
    def _from_blocks(
        cls, blocks: Iterable[Block], name: str, form: ListFormat, sentences: int | None
    ) -> "NBestList":
        reader = HypothesisReader(form)
        keys: list[str] = []
        totals, texts, lines, numbers = [], [], [], []
        values = array.array("d")
        optional: dict[str, dict[int, float]] = {}
        for block in (each for each in blocks if each.entries):
            if not block.ids:
                raise without_ids(name)
            at = block.features_at
            texts += [
                b" ".join(line.split()).decode()
                for line in reader.lines(block.entries).split(b"\n")[:-1]
            ]
            for number, row in zip(block.numbers, block.entries, strict=True):
                features = parse_features(row[at].decode())
                for feature, value in features.optional.items():
                    optional.setdefault(feature, {})[len(keys)] = value
                values.extend(features.values)
                totals.append(float(b"".join(row[at + 1 : at + 2]).strip() or math.nan))
                keys.append(row[0].strip().decode())
                lines.append(SEPARATOR.join(row))
                numbers.append(number)

        sizes = dict(features.shape)
        if block.ids == "names":
            names, ids, count = _named_ids(keys, name, sentences)
        else:
            names, (ids, count) = None, _numbered_ids(keys, numbers, name, sentences)
        # Order Kaldi's hypotheses by rank, because the `sort` command leaves them as 1, 10, 2.
        order = np.lexsort((-np.array(totals) * bool(names and RANK in sizes), ids))
        positions = np.argsort(order)
        matrix = np.array(values).reshape(len(keys), sum(sizes.values()))[order]
        columns = np.split(matrix, np.cumsum(list(sizes.values()), dtype=int), axis=1)
        return cls(
            name=name,
            keys=names,
            starts=np.searchsorted(ids[order], np.arange(count + 1)),
            texts=[texts[number] for number in order],
            dense=dict(zip(sizes, columns, strict=False)),
            optional={
                feature: (positions[list(found)], np.array(list(found.values())))
                for feature, found in optional.items()
            },
            totals=np.array(totals)[order],
            lines=[lines[number] for number in order],
            line_numbers=np.array(numbers)[order],
            features_at=at,
            form=form,
        )

    @property
    def sentences(self) -> int:
        """The number of sentences, missing ones included."""
        return len(self.starts) - 1

    @property
    def owners(self) -> Longs:
        """For each hypothesis, the number of its sentence."""
        return np.repeat(np.arange(self.sentences), np.diff(self.starts))

    def hypotheses(self, sentence: int) -> list[str]:
        """Return one sentence's hypotheses.

        Args:
            sentence: Its number, from 0.

        Returns:
            Their texts, in the list's order.
        """
        return self.texts[self.starts[sentence] : self.starts[sentence + 1]]

    def column(self, feature: str) -> Doubles:
        """Return the values of a dense or optional feature.

        Args:
            feature: Its name.

        Returns:
            An array [hypotheses, size], with 0 where a line omits the feature.

        Raises:
            KeyError: If no line has the feature.
        """
        if feature in self.dense:
            return self.dense[feature]
        values = np.zeros((len(self.texts), 1))
        values[self.optional[feature][0], 0] = self.optional[feature][1]
        return values


def differences(nbest: NBestList, values: Doubles) -> Doubles:
    """Subtract the values of each sentence's first hypothesis. That changes no ranking."""
    return values - values[nbest.starts[nbest.owners]]


def subwords_left(nbest: NBestList) -> str | None:
    """Return the kind of subwords that a list's texts are still in, if any."""
    return subwords_in(nbest.texts[:: 1 + len(nbest.texts) // _SAMPLE_HYPOTHESES], STRAY_MARKERS)


def check_joined(nbest: NBestList, why: str) -> None:
    """Refuse a list that is still in subwords, unless that was asked for. `why` explains."""
    if nbest.form.subwords != "none" and (subwords := subwords_left(nbest)):
        raise InputError(
            f"{nbest.name}: is in subwords, but {why}; to join them, give --undo {subwords}, to "
            "`nbest add` as well, or to keep them, --undo none"
        )


def _named_ids(keys: list[str], name: str, sentences: int | None) -> tuple[list[str], Longs, int]:
    index = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    if sentences not in (None, len(index)):
        raise InputError(
            f"{name}: its ids are names, of which it has {len(index):,}, so --sentences "
            f"{sentences} cannot apply"
        )
    return list(index), np.array([index[key] for key in keys]), len(index)


def _numbered_ids(
    keys: list[str], numbers: list[int], name: str, sentences: int | None
) -> tuple[Longs, int]:
    if (limit := sentences or MAX_SENTENCES) > MAX_SENTENCES:
        raise LimitError(f"--sentences {sentences} is beyond the limit of {MAX_SENTENCES:,}")
    advice = "if the ids are names, and not line numbers from 0, give --ids names"
    for key, number in zip(keys, numbers, strict=True):
        if len(key) > 18 or int(key) >= limit:
            raise LimitError(
                f"{name}, line {number}: id {key[:40]} is beyond the limit of {limit:,} "
                f"sentences; {advice}"
            )
    ids = np.array(list(map(int, keys)))
    count = sentences or int(ids.max()) + 1
    present = np.unique(ids)
    if len(present) == count:
        return ids, count
    gaps = (
        f"{name} has no hypothesis for {count - len(present):,} of its {count:,} ids, "
        f"first for {np.setdiff1d(np.arange(len(present) + 1), present)[0]}"
    )
    # Ids that count from 1, or are names, would put the output on the wrong lines.
    if not sentences and (2 * len(present) < count or present[0] + len(present) == count):
        raise InputError(
            f"{gaps}; {advice}. To take the missing ones as empty, give --sentences {count}"
        )
    _logger.warning("%s; those count as empty", gaps)
    return ids, count
