"""The output of fairseq-generate, among its log lines."""

import re
from collections.abc import Sequence

from rbmlm_rerank.lists.dialects.base import Dialect, moses_line

_LINE = re.compile(rb"[STHDP]-\d+\t")
_SOURCE = re.compile(rb"^S-(\d+)(?:\t(.*)|\r?$)", re.MULTILINE)


class Fairseq(Dialect):
    """Its `H-` lines."""

    _letter = b"H"

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        return any(map(_LINE.match, lines))

    def convert(self, line: bytes) -> list[bytes]:
        if not (line.startswith(self._letter) and _LINE.match(line)):
            return []
        key, score, words = (line[2:].rstrip(b"\r") + b"\t").split(b"\t", 2)
        return [moses_line(key, words, b"Model0= " + score, score)]

    def sources(self, block: bytes) -> list[tuple[bytes, bytes]]:
        return _SOURCE.findall(block)


class DetokenizedFairseq(Fairseq):
    """Its `D-` lines."""

    _letter = b"D"
