"""How an n-best list is written, and the one form in which all are handled: Moses' lines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike

SEPARATOR = b"|||"  # as in `id ||| words ||| features ||| total`
NAME_MARK = b"id=name"  # a last field, which says that an id of digits is no line number
DIALECTS = (
    "auto",
    "moses",
    "fairseq",
    "fairseq-detok",
    "kaldi",
    "json",
    "nemo",
    "ctranslate2",
    "two-fields",
    "no-ids",
    "text",
)
SUBWORDS = ("bpe", "sentencepiece", "wordpiece", "none")  # "none" keeps them, on purpose
IDS = ("numbers", "names")


@dataclass(frozen=True, kw_only=True)
class ListFormat:
    """How to read a list. The defaults recognise all but subwords and plain text."""

    dialect: str = "auto"  # one of DIALECTS; "moses" covers Joshua, cdec and Marian
    encoding: str = "utf-8"
    subwords: str | None = None  # one of SUBWORDS, to be joined into words
    factor: int | None = None  # the field of `house|NN` that is the word; -1 for whole tokens
    # Files of `utt-rank cost`, each a feature: `Cost0`, `Cost1` and so on, or as named.
    kaldi_costs: Sequence[PathLike] | Mapping[str, PathLike] = ()
    ids: str | None = None  # one of IDS: line numbers from 0, or utterances' names
    per_sentence: int | None = None  # how many hypotheses each has, in a list with no ids
    merge: bool = False  # whether an id may come back after others, with more hypotheses

    def __post_init__(self) -> None:
        if self.dialect not in DIALECTS or self.subwords not in (None, *SUBWORDS):
            raise InputError(f"the dialect must be in {DIALECTS}, and subwords in {SUBWORDS}")
        if self.ids not in (None, *IDS):
            raise InputError(f"ids must be in {IDS}")
        if self.per_sentence is not None and self.per_sentence < 1:
            raise InputError("--per-sentence must be 1 or more")

    @property
    def costs(self) -> dict[str, PathLike]:
        """The cost files, by their features' names."""
        if isinstance(self.kaldi_costs, Mapping):
            return dict(self.kaldi_costs)
        return {f"Cost{number}": path for number, path in enumerate(self.kaldi_costs)}


class Block(NamedTuple):
    """Consecutive lines. A blank one has a single field; others have `features_at` and more."""

    rows: list[list[bytes]]  # each line's fields, which `|||` joins into the line again
    numbers: Sequence[int]  # their line numbers in the file
    features_at: int
    sources: Sequence[tuple[bytes, bytes]] = ()  # the id and the words of fairseq's `S-` lines
    ids: str | None = "numbers"  # one of IDS, or None if the list has none and they are empty

    @property
    def entries(self) -> list[list[bytes]]:
        """The rows that are not blank."""
        return [row for row in self.rows if len(row) > 1]


def without_ids(name: str) -> InputError:
    """Return the error for a job that must know which hypotheses belong together."""
    return InputError(
        f"{name}, line 1: has no id; say how many hypotheses each sentence has with "
        "--per-sentence N"
    )
