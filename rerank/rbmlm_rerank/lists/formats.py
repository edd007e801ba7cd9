"""Options for reading a list, and blocks of Moses' lines, into which every list is converted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike

SEPARATOR = b"|||"  # as in `id ||| words ||| features ||| total`
NAME_MARK = b"id=name"  # an extra last field: this id of digits is a name, not a line number
SUBWORDS = ("bpe", "opennmt", "sentencepiece", "wordpiece", "none")  # "none" keeps subwords
IDS = ("numbers", "names")
NORMALIZERS = ("speech", "basic")


@dataclass(frozen=True, kw_only=True)
class ListFormat:
    """How to read a list. The defaults recognise every format but plain text.

    Attributes:
        dialect: "auto", or a value of `--format`, such as "moses", "fairseq" or "text".
        encoding: The file's encoding, unless it starts with a byte order mark.
        subwords: "bpe", "opennmt", "sentencepiece" or "wordpiece" to join those, or "none" to
            keep them.
        factor: Which field of `house|NN` is the word, from 0; -1 keeps tokens whole. By default
            the first, if all tokens have fields.
        kaldi_costs: Feature names, each with a file of `utt-rank cost` lines.
        ids: "numbers" if the ids are line numbers from 0, or "names". By default the first line
            decides.
        per_sentence: How many hypotheses each sentence has, in a list with no ids.
        merge: Whether an id may come back after others, with more hypotheses for its sentence.
        normalize: "speech" for English transcripts, or "basic" for other languages. Models then
            score plain words, and metrics count after Whisper's normaliser. The texts stay.

    Raises:
        InputError: If `subwords`, `ids`, `normalize` or `per_sentence` is not valid.
    """

    dialect: str = "auto"
    encoding: str = "utf-8"
    subwords: str | None = None
    factor: int | None = None
    kaldi_costs: Mapping[str, PathLike] = field(default_factory=dict)
    ids: str | None = None
    per_sentence: int | None = None
    merge: bool = False
    normalize: str | None = None

    def __post_init__(self) -> None:
        if self.subwords not in (None, *SUBWORDS) or self.ids not in (None, *IDS):
            raise InputError(f"subwords must be in {SUBWORDS}, and ids in {IDS}")
        if self.normalize not in (None, *NORMALIZERS):
            raise InputError(f"normalize must be in {NORMALIZERS}")
        if self.per_sentence is not None and self.per_sentence < 1:
            raise InputError("--per-sentence must be 1 or more")


class Block(NamedTuple):
    """Consecutive lines of a list, split into fields. A blank line has a single field."""

    rows: list[list[bytes]]  # each line's fields, which `|||` joins into the line again
    entries: list[list[bytes]]  # the rows that are not blank
    numbers: Sequence[int]  # the entries' line numbers in the file
    features_at: int  # the index of the features' field; 0 if all lines so far were blank
    sources: Sequence[tuple[bytes, bytes]] = ()  # the id and the words of fairseq's `S-` lines
    ids: str | None = "numbers"  # one of IDS, or None if the list has none and they are empty


def without_ids(name: str) -> InputError:
    """Return the error for a job that must know which hypotheses belong together."""
    return InputError(
        f"{name}, line 1: has no id; say how many hypotheses each sentence has with "
        "--per-sentence N"
    )
