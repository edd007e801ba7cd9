"""Kaldi's `utt-rank text` lines, and its files of costs."""

import re
from collections.abc import Sequence

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm_rerank.features import check_name, is_finite
from rbmlm_rerank.lists.dialects.base import Dialect, moses_line
from rbmlm_rerank.lists.formats import ListFormat

RANK = "Rank0"
_LINE = re.compile(rb"\s*((\S+)-(\d{1,18}))(?:[ \t\r]+(.*))?")


class Kaldi(Dialect):
    """Utterances have names. The rank and each cost, negated, become features."""

    def __init__(self, form: ListFormat) -> None:
        self._costs = [_Costs(*each, form.encoding) for each in form.kaldi_costs.items()]

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        # Demand a first rank too: text such as `COVID-19`, or a transcript's id such as
        # `1272-128104-0000`, also looks like `utt-rank`.
        found = [match for line in lines if (match := _LINE.fullmatch(line))]
        ranks = {match[3] for match in found}
        return bool(
            _LINE.fullmatch(lines[0])
            and 2 * len(found) >= len(lines)
            and len({match[1] for match in found}) == len(found)
            and ranks & {b"0", b"1", b"01", b"001"}
        )

    def _convert_hypothesis(self, line: bytes) -> bytes:
        if not (match := _LINE.fullmatch(line)):
            raise ValueError("expected Kaldi's `utt-rank text`; for another form, give --format")
        rank = b"%d" % -int(match[3])
        features = [f"{RANK}= ".encode() + rank, *(each.feature(match[1]) for each in self._costs)]
        return moses_line(match[2], match[4] or b"", b" ".join(features), rank, named=True)


class _Costs:
    """A file of `utt-rank cost` lines, in any order."""

    def __init__(self, feature: str, path: PathLike, encoding: str) -> None:
        check_name(feature)
        self._label, self._name = feature.encode(), source_name(path)
        self._costs: dict[bytes, float] = {}
        for number, line in enumerate(read_lines(path, encoding), 1):
            if not (fields := line.encode().split()):
                continue
            location = f"{self._name}, line {number}"
            if len(fields) != 2 or not is_finite(fields[1]):
                raise InputError(f"{location}: expected `utt-rank cost`")
            if fields[0] in self._costs:
                raise InputError(f"{location}: {fields[0].decode()[:80]} has a cost already")
            self._costs[fields[0]] = float(fields[1])

    def feature(self, key: bytes) -> bytes:
        if key not in self._costs:
            raise ValueError(f"{self._name} has no cost for {key.decode()[:80]}")
        return b"%s= %r" % (self._label, -self._costs[key])
