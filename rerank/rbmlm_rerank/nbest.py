"""A whole n-best list in memory, grouped by sentence."""

import array
import math
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm.errors import InputError, LimitError
from rbmlm.files import PathLike
from rbmlm.text.streams import source_name
from rbmlm_rerank.features import is_number, parse_features
from rbmlm_rerank.formats import SEPARATOR, HypothesisReader, ListFormat, read_list

MAX_SENTENCES = 10_000_000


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

    @classmethod
    def read(
        cls, path: PathLike, form: ListFormat | None = None, *, sentences: int | None = None
    ) -> "NBestList":
        """Read a list. `sentences` says how many there are, if the last ids may be missing."""
        form, name = form or ListFormat(), source_name(path)
        reader = HypothesisReader(form)
        keys: list[str] = []
        totals: list[float] = []
        texts, lines, numbers = [], [], []
        values, shape, at = array.array("d"), None, 0
        optional: dict[str, dict[int, float]] = {}
        for block in read_list(path, form):
            at = block.features_at
            texts += [
                b" ".join(line.split()).decode()
                for line in reader.lines(block.entries).split(b"\n")[:-1]
            ]
            for number, row in zip(block.numbers, block.rows, strict=True):
                if len(row) == 1:
                    continue
                try:
                    features = parse_features(row[at].decode())
                    shape = features.shape if shape is None else shape
                    if features.shape != shape:
                        raise ValueError(_shape_change(shape, features.shape))
                    totals.append(_total(row[at + 1 :], math.nan if not totals else totals[0]))
                except ValueError as error:
                    raise InputError(f"{name}, line {number}: {error}") from None
                for feature, value in features.optional.items():
                    optional.setdefault(feature, {})[len(keys)] = value
                values.extend(features.values)
                keys.append(row[0].strip().decode())
                lines.append(SEPARATOR.join(row))
                numbers.append(number)

        names, ids, count = _sentence_ids(keys, numbers, name, sentences)
        order = np.argsort(ids, kind="stable")
        places = np.argsort(order)
        sizes = dict(shape or ())
        matrix = np.array(values).reshape(len(keys), sum(sizes.values()))[order]
        return cls(
            name=name,
            keys=names,
            starts=np.searchsorted(ids[order], np.arange(count + 1)),
            texts=[texts[number] for number in order],
            dense=dict(
                zip(
                    sizes,
                    np.split(matrix, np.cumsum(list(sizes.values()), dtype=int), axis=1),
                    strict=False,
                )
            ),
            optional={
                feature: (places[list(found)], np.array(list(found.values())))
                for feature, found in optional.items()
            },
            totals=np.array(totals)[order],
            lines=[lines[number] for number in order],
            line_numbers=np.array(numbers)[order],
            features_at=at,
        )

    @property
    def sentences(self) -> int:
        """The number of sentences, missing ones included."""
        return len(self.starts) - 1

    @property
    def owners(self) -> Longs:
        """Each hypothesis's sentence."""
        return np.repeat(np.arange(self.sentences), np.diff(self.starts))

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


def _total(after: list[bytes], first: float) -> float:
    if after and is_number(after[0]) and math.isfinite(total := float(after[0])):
        return total
    if not math.isnan(first) or (after and after[0].strip()):
        raise ValueError("the total after the features is missing or not a finite number")
    return math.nan


def _shape_change(first: tuple[tuple[str, int], ...], found: tuple[tuple[str, int], ...]) -> str:
    before, now = dict(first), dict(found)
    for name in before | now:
        if before.get(name) != now.get(name):
            here, there = now.get(name, 0), before.get(name, 0)
            return f"the feature {name} has {here} values, but {there} on the first line"
    return "the features are in another order than on the first line"


def _sentence_ids(
    keys: list[str], numbers: list[int], name: str, sentences: int | None
) -> tuple[list[str] | None, Longs, int]:
    numbered = [key.isascii() and key.isdigit() for key in keys]
    if not numbered[0]:
        index = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        return list(index), np.array([index[key] for key in keys]), len(index)
    limit = min(sentences or MAX_SENTENCES, MAX_SENTENCES)
    for key, is_numbered, number in zip(keys, numbered, numbers, strict=True):
        if not is_numbered:
            raise InputError(f"{name}, line {number}: the id {key[:40]!r} is not a whole number")
        if len(key) > 18 or int(key) >= limit:
            raise LimitError(
                f"{name}, line {number}: id {key[:40]} is beyond the limit of {limit:,} sentences"
            )
    ids = np.array(list(map(int, keys)))
    return None, ids, limit if sentences else int(ids.max()) + 1
