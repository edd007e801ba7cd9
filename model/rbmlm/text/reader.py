"""Read any text file as blocks of whole UTF-8 lines, each ended by a line feed."""

import codecs
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import webencodings

from rbmlm.errors import InputError, LimitError
from rbmlm.files import PathLike
from rbmlm.limits import MAX_LINE_BYTES, MAX_SKIPPED_BYTES
from rbmlm.text.lines import count_lines
from rbmlm.text.streams import read_chunks, source_name

_logger = logging.getLogger("rbmlm")

BLOCK_BYTES = 1 << 18
_PIECE_BYTES = 4096  # of a line that is cut
_SNIFF_CHARACTERS = 1024


class BadByteError(InputError):
    """A byte that is not valid in a file's encoding."""


def _mark_bad_bytes(error: UnicodeError) -> tuple[str, int]:
    """Like "surrogateescape", which fails on bytes below 128, as a damaged UTF-16 file has."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("rbmlm.mark", _mark_bad_bytes)


class TextFile(NamedTuple):
    """A file that `open_text` has opened."""

    mark: bytes  # its byte order mark, if any
    encoding: str  # the one that applies
    start: str  # its first characters, with U+FFFD for bytes that are not valid
    blocks: Iterator[bytes]  # of lines. The CR of a CRLF stays: it separates words, like a space.


def read_blocks(
    path: PathLike, encoding: str = "utf-8", block_bytes: int = BLOCK_BYTES
) -> Iterator[bytes]:
    """Yield a file's lines in blocks."""
    yield from open_text(path, encoding, block_bytes).blocks


def open_text(
    path: PathLike,
    encoding: str = "utf-8",
    block_bytes: int = BLOCK_BYTES,
    *,
    skip_bad_bytes: bool = False,
    cut_long_lines: bool = False,
    keep_bad_lines: bool = False,
    progress: bool = False,
) -> TextFile:
    """Open a file, or with `-` standard input. Reading never waits for more than a pipe has.

    Args:
        path: The file.
        encoding: Its encoding, unless it starts with a byte order mark.
        block_bytes: The rough size of a block.
        skip_bad_bytes: Leave out bytes that are not valid, with a warning.
        cut_long_lines: Cut a line that is over the limit into pieces, with a warning.
        keep_bad_lines: Pass on such a line, and one with a bad byte, for the caller to skip. The
            bad byte leaves its line invalid as UTF-8.
        progress: Draw a progress bar.
    """
    name, chunks = source_name(path), read_chunks(path, block_bytes, progress)
    head, bom = next(chunks, b""), b""
    while len(head) < 3 and not head.isascii() and (more := next(chunks, b"")):
        head += more  # a pipe may deliver a byte order mark in parts
    # A byte order mark overrules `encoding`. Without one, the fallback Latin-1 comes back.
    if (found := webencodings.decode(head[:3], "latin1")[1]).name.startswith("utf"):
        encoding, bom = found.codec_info.name, found.codec_info.encode("\ufeff")[0]
    head = head[len(bom) :]
    try:
        "".encode(encoding)
        start = head.decode(encoding, "replace")
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding {encoding}: no such text encoding") from None
    marks = keep_bad_lines and not skip_bad_bytes
    text = _as_utf8(itertools.chain([head], chunks), encoding, name, skip_bad_bytes, marks)
    limit = MAX_SKIPPED_BYTES if keep_bad_lines else MAX_LINE_BYTES
    return TextFile(bom, encoding, start, _whole_lines(text, name, cut_long_lines, limit))


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[str]:
    """Read a text file as the commands do.

    Args:
        path: The file, which may be compressed, or `-` for standard input.
        encoding: The file's encoding, unless it starts with a byte order mark.

    Yields:
        Each line, without its line end.

    Raises:
        InputError: If the file cannot be read or decoded, or a line is over 16 MiB.
    """
    for block in read_blocks(path, encoding):
        for line in block.decode().split("\n")[:-1]:
            yield line.rstrip("\r")


def _as_utf8(
    chunks: Iterator[bytes], encoding: str, name: str, skip_bad_bytes: bool, mark: bool
) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("rbmlm.mark")
    canonical = codecs.lookup(encoding).name
    line_feeds = returns = skipped = first_skipped = 0

    def line_at(text: str, at: int) -> int:
        return 1 + (line_feeds + text.count("\n", 0, at) or returns + text.count("\r", 0, at))

    for number, chunk in enumerate(itertools.chain(filter(None, chunks), [b""])):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            raise InputError(f"{name}: not {encoding} text ({error}); check --encoding") from None
        if number == 0 and (at := text.find("\0", 0, _SNIFF_CHARACTERS)) >= 0:
            raise InputError(
                f"{name}, line {line_at(text, at)}: holds NUL bytes, so it is a binary file, not "
                "text; for UTF-16 with no byte order mark, pass --encoding utf-16-le"
            )
        try:
            chunk = text.encode(errors="surrogatepass" if mark else "strict")
        except UnicodeEncodeError as bad:
            line, byte = line_at(text, bad.start), ord(text[bad.start]) & 0xFF
            if not skip_bad_bytes:
                raise BadByteError(
                    f"{name}, line {line}: byte 0x{byte:02x} is not valid {canonical.upper()}; "
                    "name the file's encoding with --encoding, such as --encoding latin-1"
                ) from None
            chunk = text.encode(errors="ignore")
            first_skipped = first_skipped or line
            skipped += len(text) - len(chunk.decode())
        line_feeds += count_lines(chunk)
        returns += 0 if line_feeds else text.count("\r")
        yield chunk
    if skipped:
        _logger.warning(
            "%s: skipped %s %s not valid %s, the first in line %d; if the file has another "
            "encoding, name that with --encoding",
            name,
            f"{skipped:,}",
            "byte that is" if skipped == 1 else "bytes that are",
            canonical.upper(),
            first_skipped,
        )


def _whole_lines(chunks: Iterator[bytes], name: str, may_cut: bool, limit: int) -> Iterator[bytes]:
    held = bytearray()
    lines = 0
    cut_line = -1  # the last one that was too long, counted from 0
    cr_ends_lines = False
    for chunk in chunks:
        # CR ends lines only in a file with no LF. Rather than read all of a large file to find out,
        # decide so once the first line has passed the limit.
        is_long = len(held) <= MAX_LINE_BYTES < len(held) + len(chunk)
        if is_long and not lines and b"\n" not in chunk and b"\r" in held:
            cr_ends_lines, chunk = True, bytes(held) + chunk
            held.clear()
        if cr_ends_lines:
            if b"\n" in chunk:
                raise _too_long(name, 1)
            chunk = chunk.replace(b"\r", b"\n")
        start, line_feed, rest = chunk.partition(b"\n")
        held += start
        if may_cut and (cut_line == lines or len(held) > MAX_LINE_BYTES):
            if cut_line < 0:
                _logger.warning("%s; it is cut into pieces", _too_long(name, lines + 1))
            cut_line = lines
            yield from _take_pieces(held, len(chunk))
        if len(held) > limit:
            raise _too_long(name, lines + 1, limit)
        if line_feed:
            end = rest.rfind(b"\n") + 1
            lines += count_lines(chunk)
            yield b"".join([held, line_feed, memoryview(rest)[:end]])
            held = bytearray(rest[end:])
    if held:
        last = bytes(held) if lines else bytes(held).replace(b"\r", b"\n")
        yield last if last.endswith(b"\n") else last + b"\n"


def _take_pieces(line: bytearray, block_bytes: int) -> Iterator[bytes]:
    """Move all but the end of a line into blocks of shorter lines, which are cut at spaces."""
    end = 0
    while (space := line.find(b" ", end + _PIECE_BYTES)) >= 0:
        line[space], end = ord("\n"), space + 1
        if end >= block_bytes:
            yield bytes(line[:end])
            del line[:end]
            end = 0
    if end:
        yield bytes(line[:end])
        del line[:end]


def _too_long(name: str, line: int, limit: int = MAX_LINE_BYTES) -> LimitError:
    return LimitError(f"{name}, line {line}: longer than the limit of {limit >> 20} MiB for a line")
