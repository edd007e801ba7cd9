"""A whole n-best list in memory, grouped by sentence."""

import array
import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rbmlm.arrays import Doubles, Flags, Longs
from rbmlm.errors import InputError, LimitError
from rbmlm.files import PathLike
from rbmlm_rerank.features import parse_features
from rbmlm_rerank.formats import SEPARATOR, Block, ListFormat, without_ids
from rbmlm_rerank.lists.hypotheses import STRAY_JOINTS, HypothesisReader, subwords_in
from rbmlm_rerank.lists.in_memory import block_of
from rbmlm_rerank.lists.kaldi import RANK
from rbmlm_rerank.lists.reading import Encoding, ListReader

_logger = logging.getLogger("rbmlm")

MAX_SENTENCES = 10_000_000
_SAMPLE_HYPOTHESES = 5000


@dataclass
class NBestList:
    """Hypotheses are numbered sentence by sentence, in the file's order within each."""

    name: str
    keys: list[str] | None  # the sentences' names, if they are not numbered
    starts: Longs  # [sentences + 1]: where each one's hypotheses start; a missing id has none
    texts: list[str]  # plain words
    dense: dict[str, Doubles]  # [hypotheses, size] for each feature that every line has
    optional: dict[str, tuple[Longs, Doubles]]  # the hypotheses that have each other, and values
    totals: Doubles  # the decoder's scores; NaN where a line has none
    lines: list[bytes]
    line_numbers: Longs
    features_at: int
    form: ListFormat = field(default_factory=ListFormat)
    encoding: Encoding = field(default_factory=Encoding)

    @classmethod
    def read(
        cls, path: PathLike, form: ListFormat | None = None, *, sentences: int | None = None
    ) -> "NBestList":
        """Read a list. `sentences` says how many there are, if the last ids may be missing."""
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
        """Make a list of each sentence's hypotheses, best first.

        `scores`, in which higher is better, and each of the `features` are nested alike.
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
        for block in (each for each in blocks if each.features_at):
            if not block.ids:
                raise without_ids(name)
            at = block.features_at
            texts += [
                b" ".join(line.split()).decode()
                for line in reader.lines(block.entries).split(b"\n")[:-1]
            ]
            for number, row in zip(block.numbers, block.rows, strict=True):
                if len(row) == 1:
                    continue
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
        # `sort` leaves Kaldi's ranks in the order 1, 10, 2.
        order = np.lexsort((-np.array(totals) * bool(names and RANK in sizes), ids))
        places = np.argsort(order)
        matrix = np.array(values).reshape(len(keys), sum(sizes.values()))[order]
        columns = np.split(matrix, np.cumsum(list(sizes.values()), dtype=int), axis=1)
        return cls(
            name=name,
            keys=names,
            starts=np.searchsorted(ids[order], np.arange(count + 1)),
            texts=[texts[number] for number in order],
            dense=dict(zip(sizes, columns, strict=False)),
            optional={
                feature: (places[list(found)], np.array(list(found.values())))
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
        """Each hypothesis's sentence."""
        return np.repeat(np.arange(self.sentences), np.diff(self.starts))

    @functools.cached_property
    def subwords_left(self) -> str | None:
        """The kind of subwords that the texts are still in, if any."""
        return subwords_in(self.texts[:: 1 + len(self.texts) // _SAMPLE_HYPOTHESES], STRAY_JOINTS)

    def check_joined(self, why: str) -> None:
        """Raise InputError, which gives `why`, if subwords are left that were not asked for."""
        if self.subwords_left and self.form.subwords != "none":
            raise InputError(
                f"{self.name}: is in subwords, but {why}; to join them, give --undo "
                f"{self.subwords_left}, to `nbest add` as well, or to keep them, --undo none"
            )

    @functools.cached_property
    def outranked_empties(self) -> dict[int, list[int]]:
        """Each empty hypothesis that the decoder ranked below others with words, and those.

        Having no words costs little under a language model, so only this keeps them from winning.
        """
        found, owners = {}, self.owners
        for empty in (number for number, text in enumerate(self.texts) if not text):
            rivals = [
                rival
                for rival in range(*self.starts[owners[empty] : owners[empty] + 2])
                if self.texts[rival] and (rival < empty or self.totals[rival] > self.totals[empty])
            ]
            if rivals:
                found[empty] = rivals
        return found

    def hypotheses(self, sentence: int) -> list[str]:
        """Return the texts of one sentence, given its number."""
        return self.texts[self.starts[sentence] : self.starts[sentence + 1]]

    def select(self, sentences: Flags) -> "NBestList":
        """Return a list of the sentences whose flag is set, numbered from 0."""
        kept = sentences[self.owners]
        places = np.cumsum(kept) - 1
        return dataclasses.replace(
            self,
            keys=self.keys and list(itertools.compress(self.keys, sentences)),
            starts=np.append(0, np.cumsum(np.diff(self.starts)[sentences])),
            texts=list(itertools.compress(self.texts, kept)),
            dense={name: values[kept] for name, values in self.dense.items()},
            optional={
                name: (places[rows[kept[rows]]], values[kept[rows]])
                for name, (rows, values) in self.optional.items()
                if kept[rows].any()
            },
            totals=self.totals[kept],
            lines=list(itertools.compress(self.lines, kept)),
            line_numbers=self.line_numbers[kept],
        )

    def column(self, feature: str) -> Doubles:
        """Return any feature's values, [hypotheses, size]."""
        if feature in self.dense:
            return self.dense[feature]
        values = np.zeros((len(self.texts), 1))
        values[self.optional[feature][0], 0] = self.optional[feature][1]
        return values

    def differences(self, values: Doubles) -> Doubles:
        """Subtract each sentence's first hypothesis, since only differences choose."""
        return values - values[self.starts[self.owners]]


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
