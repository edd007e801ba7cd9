"""What every dialect does: turn one program's lines into Moses' lines."""

from collections.abc import Sequence

from rbmlm_rerank.lists.formats import NAME_MARK, SEPARATOR, ListFormat


class Dialect:
    """The base class, which reads Moses' own format. Methods raise ValueError for a bad line."""

    has_ids = True

    def __init__(self, form: ListFormat) -> None:
        """Each list gets its own instance, because some dialects count lines."""

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        """Say whether a list is in this dialect, given one or more of its first non-blank lines."""
        return SEPARATOR in lines[0]

    def convert(self, line: bytes) -> list[bytes]:
        """Return the lines in Moses' format, if any, for one line of the file."""
        return [self._convert_hypothesis(line) if line.strip() else line]

    def _convert_hypothesis(self, line: bytes) -> bytes:
        """Convert a line that is not blank, in a dialect with one hypothesis on each."""
        return line

    def finish(self) -> list[bytes]:
        """Return the lines that were held back, at the end of the file."""
        return []

    def sources(self, block: bytes) -> list[tuple[bytes, bytes]]:
        """Return the id and the words of each source sentence among some lines."""
        return []


def moses_line(
    key: bytes, words: bytes, features: bytes, total: bytes, *, named: bool = False
) -> bytes:
    """Join the fields of a line. `named` says that the key is a name, whatever it looks like."""
    if SEPARATOR in words or SEPARATOR in key:
        raise ValueError("the hypothesis holds `|||`, which separates fields")
    fields = [words.strip(), features, total, *[NAME_MARK] * (named and key.isdigit())]
    return (key + b" ||| " if key else SEPARATOR) + b" ||| ".join(fields)
