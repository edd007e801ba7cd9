"""Read a corpus once, on all cores, into a memory-mapped file of token numbers."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TypeAlias

import numpy as np

from rbmlm.arrays import Flags, Ints, Longs
from rbmlm.errors import InputError, RbmlmError
from rbmlm.files import PathLike
from rbmlm.kernels.words import empty_index
from rbmlm.limits import EOS, RESERVED_WORDS
from rbmlm.progress import progress_bar
from rbmlm.text.lines import count_lines, split_words
from rbmlm.text.settings import TextSettings
from rbmlm.text.streams import source_name
from rbmlm.workers import map_in_processes, map_in_threads
from rbmlm_training.data.corpus_files import CorpusFormat
from rbmlm_training.kernels.corpus import number_tokens

_logger = logging.getLogger("rbmlm")

_BLOCK_BYTES = 1 << 20  # with larger blocks, the allocator keeps more freed memory
_TOKENIZER_BLOCK_BYTES = 1 << 17
_RUN_LINES = 32
_MAX_REPEATS = 1000
# The distinct tokens, their counts, the text in their numbers, and which lines hold a sentence.
_NumberedBlock: TypeAlias = tuple[list[bytes], Longs, Ints, bytes]


@dataclass
class NumberedText:
    """Every distinct token has a number; EOS ends each sentence."""

    tokens: Ints  # the training text, and then any validation text
    training_size: int
    spellings: list[str]  # of each token, in the order of their numbers, without reserved ones
    counts: Longs  # of each of those tokens, in the training text
    sentences: int  # in the training text
    # Where each part of the training text ends, and how often an epoch reads it. Empty if once.
    repeats: tuple[tuple[int, float], ...] = ()
    # If `Reading.note_lines`: for each file, which of its lines hold a sentence.
    filled_lines: list[Flags] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # records with no text, by file

    def report_dropped(self) -> None:
        """Log how many records of each file had no text."""
        for name, count in self.dropped.items():
            records = "record" if count == 1 else "records"
            _logger.warning("%s: dropped %s %s with no text to read", name, f"{count:,}", records)


@dataclass(frozen=True)
class Reading:
    """How to read a corpus."""

    text: TextSettings
    encoding: str
    threads: int
    work_dir: PathLike | None
    progress: bool = False
    share: tuple[int, int] = (0, 1)  # (i, n): take every nth run of lines, from the ith on
    repeats: Mapping[str, float] = field(default_factory=dict)  # by absolute path; 1 if not listed
    note_lines: bool = False  # record which lines are empty, to match a parallel text
    skip_bad_bytes: bool = False
    folds_later: bool = False  # keep case and digits, so that each spelling is counted
    format: CorpusFormat = field(default_factory=CorpusFormat)

    def blocks_of(self, path: PathLike, dropped: Counter[str] | None = None) -> Iterator[bytes]:
        """Yield a corpus's sentences, and count in `dropped` its records with no text."""
        return self.format.read(
            path,
            self.encoding,
            _TOKENIZER_BLOCK_BYTES if self.text.tokenize or self.text.pieces else _BLOCK_BYTES,
            skip_bad_bytes=self.skip_bad_bytes,
            needs_spaces=self.text.has_whole_words,
            is_parallel=self.note_lines,
            dropped=dropped,
        )

    def normalize(self, lines: bytes) -> bytes:
        """Apply the text settings. With `folds_later`, keep case and digits as they are."""
        if not self.folds_later:
            return self.text.normalize(lines)
        lines = self.text.unfolded.normalize(lines)
        if self.text.lowercase:  # markers are dropped before the words are counted
            lines = lines.replace(b"<S>", b"<s>").replace(b"</S>", b"</s>")
        return lines

    def repeats_of(self, path: PathLike) -> float:
        """Return how often an epoch reads a file."""
        return self.repeats.get(os.path.abspath(path), 1.0)


def corpus_repeats(paths: Sequence[PathLike], weights: Sequence[float] | None) -> dict[str, float]:
    """Turn the corpora's weights into `Reading.repeats`. The one with the least is read once."""
    if weights is None:
        return {}
    if len(weights) != len(paths):
        raise InputError(f"--corpus-weights has {len(weights)} numbers for {len(paths)} corpora")
    if not all(0 < weight <= _MAX_REPEATS * min(weights) < math.inf for weight in weights):
        raise InputError(
            f"--corpus-weights must be above 0, and at most {_MAX_REPEATS} times the least of them"
        )
    repeats: dict[str, float] = {}
    for path, weight in zip(paths, weights, strict=True):
        times = weight / min(weights)
        if repeats.setdefault(os.path.abspath(path), times) != times:
            raise InputError(f"{source_name(path)}: is named twice, with different weights")
    return repeats


def number_text(
    paths: Sequence[PathLike], valid: PathLike | None, reading: Reading
) -> NumberedText:
    """Number the files' tokens into an anonymous file, so that a crash leaves nothing behind."""
    bar = progress_bar(None, " tokens", reading.progress, "reading")
    with bar, scratch_file(reading.work_dir) as file:
        writer = _Writer(file, bar.update)
        repeats = []
        file_lines: list[int] = []
        dropped: Counter[str] = Counter()
        for times, alike in itertools.groupby(paths, reading.repeats_of):
            for block in _numbered_blocks(list(alike), reading, file_lines, dropped):
                writer.append(*block, counted=True)
            repeats.append((writer.size, times))
        training_size = writer.size
        if paths and not training_size:
            cause = f"too small for {reading.share[1]} workers" if reading.share[0] else "empty"
            raise InputError(f"{', '.join(map(source_name, paths))}: the corpus is {cause}")
        if valid is not None:
            for block in _numbered_blocks([valid], reading, file_lines, dropped):
                writer.append(*block, counted=False)
            if writer.size == training_size:
                raise InputError(f"{source_name(valid)}: the validation text is empty")
        tokens = mapped(file)
    spellings = [spelling.decode() for spelling in writer.numbers]
    counts = writer.counts[: len(spellings)]
    sentences = training_size - int(counts.sum())
    filled = np.split(np.array(writer.filled, np.bool_), np.cumsum(file_lines))[:-1]
    return NumberedText(
        tokens, training_size, spellings, counts, sentences, tuple(repeats), filled, dropped
    )


@contextlib.contextmanager
def scratch_file(work_dir: PathLike | None) -> Iterator[IO[bytes]]:
    """Yield an anonymous temporary file, for data as large as the corpus."""
    try:
        with tempfile.TemporaryFile(dir=work_dir) as file:
            yield file
    except OSError as error:
        raise RbmlmError(
            f"cannot write the encoded corpus in {work_dir or tempfile.gettempdir()}: "
            f"{error.strerror or error}; choose another folder with --work-dir"
        ) from None


def mapped(file: IO[bytes]) -> Ints:
    """Map the numbers that were written to a file. The map stays valid after the file is closed."""
    file.flush()
    return np.asarray(np.memmap(file, np.int32, "r+"))


def copy_text(text: NumberedText, work_dir: PathLike | None) -> NumberedText:
    """Return a copy of a text, because encoding it rewrites its tokens."""
    with scratch_file(work_dir) as file:
        file.write(text.tokens.data)
        return dataclasses.replace(text, tokens=mapped(file))


class _Writer:
    """Renumbers each block's tokens from its own numbering to the corpus's, and writes them."""

    def __init__(self, file: IO[bytes], advance: Callable[[int], object]) -> None:
        self._file, self._advance = file, advance
        self.numbers: dict[bytes, int] = {}
        self.counts = np.zeros(0, np.int64)
        self.size = 0
        self.filled = bytearray()

    def append(
        self, spellings: list[bytes], counts: Longs, tokens: Ints, filled: bytes, *, counted: bool
    ) -> None:
        self.filled += filled
        numbers = self.numbers
        found = np.array([numbers.setdefault(word, len(numbers)) for word in spellings], np.int32)
        if len(numbers) > len(self.counts):
            self.counts = np.pad(self.counts, (0, len(numbers)))
        if counted:
            self.counts[found] += counts
        # The END marker, -1, picks the last entry.
        renumbered = np.append(found + len(RESERVED_WORDS), np.int32(EOS))[tokens]
        self._file.write(renumbered.data)
        self.size += len(tokens)
        self._advance(len(tokens))


def _numbered_blocks(
    paths: Sequence[PathLike], reading: Reading, file_lines: list[int], dropped: Counter[str]
) -> Iterator[_NumberedBlock]:
    """Yield the files' blocks in order, and add each file's number of lines to `file_lines`."""
    normalize: Callable[[bytes], bytes] = reading.normalize
    threads = reading.threads

    def read() -> Iterator[bytes]:
        for path in paths:
            file_lines.append(0)
            for block in reading.blocks_of(path, dropped):
                file_lines[-1] += count_lines(block)
                yield block

    blocks: Iterable[bytes] = read()
    if reading.share[1] > 1:
        blocks = _share_of(blocks, *reading.share)
    if reading.text.tokenize and threads > 1:  # it is pure Python, so threads would take turns
        blocks, normalize = map_in_processes(normalize, blocks, threads), bytes
    number = functools.partial(_number_block, reading.note_lines, normalize)
    return map_in_threads(number, blocks, threads)


def _share_of(blocks: Iterable[bytes], share: int, shares: int) -> Iterator[bytes]:
    """Keep one worker's lines, chosen by line number, as machines may cut blocks differently."""
    line = 0
    for block in blocks:
        starts = np.append(0, 1 + np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        mine = (line + np.arange(len(starts) - 1)) // _RUN_LINES % shares == share
        edges = starts[np.flatnonzero(np.diff(mine, prepend=False, append=False))]
        line += len(mine)
        if len(edges):
            yield b"".join(block[start:stop] for start, stop in edges.reshape(-1, 2).tolist())


def _number_block(
    note_lines: bool, normalize: Callable[[bytes], bytes], block: bytes
) -> _NumberedBlock:
    block = normalize(block)
    tokens = np.empty(len(block), np.int32)
    room, written = len(block) // 256 + 16, -1
    while written < 0:
        room *= 4
        index, lengths = empty_index(np.frombuffer(block, np.uint8), room), np.empty(room, np.int64)
        written, distinct = number_tokens(index, lengths, tokens)
    spans = zip(index.starts[:distinct].tolist(), lengths[:distinct].tolist(), strict=True)
    spellings = [block[start : start + length] for start, length in spans]
    counts = np.bincount(tokens[:written] + 1, minlength=1)  # the first is of sentence ends
    filled = b"\1" * count_lines(block) if note_lines else b""
    if counts[0] < len(filled):
        filled = bytes(bool(split_words(line)) for line in block.decode().split("\n")[:-1])
    return spellings, counts[1:], tokens[:written], filled
