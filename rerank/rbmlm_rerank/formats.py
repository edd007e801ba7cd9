"""Stream any n-best list as blocks of Moses-style lines: `id ||| words ||| features ||| total`."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import read_blocks, read_lines
from rbmlm.text.streams import source_name
from rbmlm_rerank.features import is_number

SEPARATOR = b"|||"
DIALECTS = ("auto", "moses", "fairseq", "fairseq-detok", "kaldi")
SUBWORDS = ("bpe", "sentencepiece")

_SEGMENTATION = re.compile(rb"(?<![^ \t\n])\|\d+-\d+(?:,[^|\n]*)?\|(?![^ \t\n])")
_FAIRSEQ_LINE = re.compile(rb"^[STHDP]-\d+\t", re.MULTILINE)
_FAIRSEQ_SOURCE = re.compile(rb"^S-(\d+)(?:\t(.*)|\r?$)", re.MULTILINE)
_KALDI_LINE = re.compile(rb"\s*(\S+)-(\d+)(?:[ \t\r]+(.*))?")
_BPE_JOINT = re.compile(rb"@@(?:[ \t]+|$)", re.MULTILINE)
_WORD_START = "▁".encode()
_SNIFF_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class ListFormat:
    """How to read a list. The defaults recognise all but subwords."""

    dialect: str = "auto"  # one of DIALECTS; "moses" covers Joshua, cdec and Marian
    encoding: str = "utf-8"
    subwords: str | None = None  # one of SUBWORDS, to be joined into words
    factor: int | None = None  # the field of `house|NN` that is the word; -1 for whole tokens
    kaldi_costs: Sequence[PathLike] = ()  # files of `utt-rank cost`, each a feature

    def __post_init__(self) -> None:
        if self.dialect not in DIALECTS or self.subwords not in (None, *SUBWORDS):
            raise InputError(f"the dialect must be in {DIALECTS}, and subwords in {SUBWORDS}")


class Block(NamedTuple):
    """Consecutive lines. A blank one has a single field; others have `features_at` and more."""

    rows: list[list[bytes]]  # each line's fields, which `|||` joins into the line again
    numbers: Sequence[int]  # their line numbers in the file
    features_at: int
    sources: Sequence[tuple[bytes, bytes]] = ()  # the id and the words of fairseq's `S-` lines

    @property
    def entries(self) -> list[list[bytes]]:
        """The rows that are not blank."""
        return [row for row in self.rows if len(row) > 1]


def read_list(path: PathLike, form: ListFormat) -> Iterator[Block]:
    """Yield a list's lines in constant memory. fairseq's and Kaldi's are converted."""
    name, blocks = source_name(path), read_blocks(path, form.encoding)
    head = b""
    dialect = None if form.dialect == "auto" else form.dialect
    while not dialect and len(head) < _SNIFF_BYTES and (block := next(blocks, None)):
        head += block
        dialect = _recognize(head)
    if form.kaldi_costs and dialect != "kaldi":
        raise InputError(f"{name}: is not a Kaldi list, so it takes no --kaldi-cost")
    costs = [_KaldiCosts(cost, form.encoding) for cost in form.kaldi_costs]
    read = features_at = 0
    for block in itertools.chain([head], blocks):
        lines = block.split(b"\n")[:-1]
        numbers: Sequence[int] = range(read + 1, read + 1 + len(lines))
        read += len(lines)
        sources = []
        if dialect == "kaldi":
            lines = [
                _from_kaldi(line, costs, f"{name}, line {n}")
                for n, line in zip(numbers, lines, strict=True)
            ]
        elif dialect in ("fairseq", "fairseq-detok"):
            sources = _FAIRSEQ_SOURCE.findall(block)
            lines, numbers = _from_fairseq(
                lines, numbers, b"H" if dialect == "fairseq" else b"D", name
            )
        rows = [line.split(SEPARATOR) for line in lines]
        features_at = features_at or next((_features_at(row) for row in rows if len(row) > 1), 0)
        if min(map(len, rows), default=99) <= max(2, features_at):
            for number, row in zip(numbers, rows, strict=True):
                if len(row) <= max(2, features_at) and (len(row) > 1 or row[0].strip()):
                    raise InputError(
                        f"{name}, line {number}: expected `id ||| words ||| features ||| total`"
                        + (
                            ""
                            if dialect
                            else ", fairseq's `H-id` lines, or Kaldi's `utt-rank text`"
                        )
                    )
        yield Block(rows, numbers, features_at, sources)
    if not features_at:
        raise InputError(f"{name}: the n-best list has no hypotheses")


def _recognize(head: bytes) -> str | None:
    lines = [line for line in head[:_SNIFF_BYTES].split(b"\n")[:50] if line.strip()]
    if lines and SEPARATOR in lines[0]:
        return "moses"
    if _FAIRSEQ_LINE.search(head):
        return "fairseq"
    # fairseq's log lines start with a date, which looks like `utt-rank`.
    is_kaldi = (
        lines and _KALDI_LINE.fullmatch(lines[0]) and not re.match(rb"\d{4}-\d\d-\d\d ", lines[0])
    )
    return "kaldi" if is_kaldi else None


def _features_at(row: list[bytes]) -> int:
    """The features stand before the total. Marian may put alignments and word scores first."""
    return next((at for at in range(2, len(row) - 1) if is_number(row[at + 1])), 2)


def _moses_line(key: bytes, words: bytes, features: bytes, total: bytes, place: str) -> bytes:
    if SEPARATOR in words:
        raise InputError(f"{place}: the hypothesis holds `|||`, which separates fields")
    return b" ||| ".join([key, words.strip(), features, total])


def _from_fairseq(
    lines: list[bytes], numbers: Sequence[int], letter: bytes, name: str
) -> tuple[list[bytes], list[int]]:
    converted, kept = [], []
    for number, line in zip(numbers, lines, strict=True):
        if line.startswith(letter) and _FAIRSEQ_LINE.match(line):
            key, score, words = (line[2:].rstrip(b"\r") + b"\t").split(b"\t", 2)
            converted.append(
                _moses_line(key, words, b"Model0= " + score, score, f"{name}, line {number}")
            )
            kept.append(number)
    return converted, kept


class _KaldiCosts:
    """A file of `utt-rank cost` lines, in the order of the list."""

    def __init__(self, path: PathLike, encoding: str) -> None:
        self.label = re.sub(r"[^A-Za-z0-9]", "", Path(path).name.title()).encode() + b"0= "
        self._name, self._lines = source_name(path), enumerate(read_lines(path, encoding), 1)

    def next_cost(self, key: bytes) -> float:
        number, line = next(((n, line) for n, line in self._lines if line.strip()), ("end", ""))
        fields = line.encode().split()
        if len(fields) != 2 or fields[0] != key or not is_number(fields[1]):
            raise InputError(f"{self._name}, line {number}: expected `{key.decode()} COST`")
        return float(fields[1])


def _from_kaldi(line: bytes, costs: Sequence[_KaldiCosts], place: str) -> bytes:
    if not line.strip():
        return b""
    if not (match := _KALDI_LINE.fullmatch(line)):
        raise InputError(f"{place}: expected Kaldi's `utt-rank text`")
    key, rank = match[1], b"%d" % -int(match[2])
    features = [
        b"%s%r" % (cost.label, -cost.next_cost(b"%s-%s" % (key, match[2]))) for cost in costs
    ]
    return _moses_line(key, match[3] or b"", b" ".join([b"Rank0= " + rank, *features]), rank, place)


class HypothesisReader:
    """Gives the hypotheses of one list as plain text."""

    def __init__(self, form: ListFormat) -> None:
        self._subwords, self._factor = form.subwords, form.factor

    def lines(self, entries: list[list[bytes]], *, keep_factors: bool = False) -> bytes:
        """Return one line for each entry, without segmentation marks, factors or subword joints."""
        text = b"\n".join([*[row[1] for row in entries], b""])
        if b"|" in text:
            text = _SEGMENTATION.sub(b"", text)
        if self._factor is None and (tokens := text[:4096].split()[:-1] or text.split()):
            self._factor = 0 if all(b"|" in token.strip(b"|") for token in tokens) else -1
        if self._factor is not None and self._factor >= 0 and not keep_factors:
            text = re.sub(rb"(?<!\S)(?:[^|\s]*\|){%d}([^|\s]*)\S*" % self._factor, rb"\1", text)
        return join_subwords(text, self._subwords)


def join_subwords(text: bytes, subwords: str | None) -> bytes:
    """Undo one of SUBWORDS, or none."""
    if subwords == "bpe":
        return _BPE_JOINT.sub(b"", text)
    if subwords == "sentencepiece":
        return text.replace(b" ", b"").replace(_WORD_START, b" ")
    return text
