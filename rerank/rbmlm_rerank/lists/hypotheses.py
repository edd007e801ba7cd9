"""A hypothesis as plain words: without sentence marks, segmentation, factors or subword markers."""

import re

from rbmlm.text.subwords import join_subwords
from rbmlm_rerank.lists.formats import ListFormat
from rbmlm_rerank.lists.normalizing import plain_words

_SEGMENTATION = re.compile(rb"(?<![^ \t\n])\|\d+-\d+(?:,[^|\n]*)?\|(?![^ \t\n])")
# A special token that bounds or pads a sequence: anything of the form `<|endoftext|>`, or one of
# these names in brackets. Others, such as `<unk>`, `[noise]` and `<b>`, are part of the text.
_BOUNDARY = r"(?i:[bse]os|eo[tu]|pad|cls|sep|blank|(?:begin|start|end|stop)(?:_?of\w+)?)"
_SPECIAL_TOKEN = (
    "<(?:[|]|\N{FULLWIDTH VERTICAL LINE})[^\\s<>]{1,60}>|</?[sS]>"
    rf"|</?{_BOUNDARY}(?:/{_BOUNDARY})?>|\[{_BOUNDARY}\]"
)
_MARK = rb"(?:%s)(?:\|\S*+)?+" % _SPECIAL_TOKEN.encode()
_ANY_MARK = re.compile(_SPECIAL_TOKEN.encode())
_LEADING_MARKS = re.compile(rb"(?:\s*+%s)++" % _MARK)
_MARKS = re.compile(rb"(?:%s\s*+)++" % _MARK)
_SAMPLE_BYTES = 4096


class HypothesisReader:
    """Gives the hypotheses of one list as plain text."""

    def __init__(self, form: ListFormat) -> None:
        self._subwords, self._factor = form.subwords, form.factor
        self._normalizes = bool(form.normalize)

    def lines(self, entries: list[list[bytes]], *, keep_factors: bool = False) -> bytes:
        """Return one line for each entry. The first call decides whether tokens have factors."""
        text = b"\n".join([*[row[1] for row in entries], b""])
        if b"|" in text:
            text = _SEGMENTATION.sub(b"", text)
        text = strip_sentence_marks(text)
        if self._factor is None and (tokens := text[:_SAMPLE_BYTES].split()[:-1] or text.split()):
            self._factor = 0 if all(b"|" in token.strip(b"|") for token in tokens) else -1
        if self._factor is not None and self._factor >= 0 and not keep_factors:
            text = re.sub(rb"(?<!\S)(?:[^|\s]*\|){%d}([^|\s]*)\S*" % self._factor, rb"\1", text)
        return join_subwords(text, self._subwords)

    def for_model(self, entries: list[list[bytes]], *, keep_factors: bool) -> bytes:
        """Return the lines that a model scores."""
        text = self.lines(entries, keep_factors=keep_factors)
        return plain_words(text) if self._normalizes and not keep_factors else text


def strip_sentence_marks(text: bytes) -> bytes:
    """Take `<s>`, `<eos>` and the like off both ends of each line, even where they touch a word."""
    if (b"<" not in text and b"[" not in text) or not _ANY_MARK.search(text):
        return text
    return b"\n".join(map(_strip_marks, text.split(b"\n")))


def _strip_marks(line: bytes) -> bytes:
    if leading := _LEADING_MARKS.match(line):
        line = line[leading.end() :]
    runs = list(_MARKS.finditer(line))
    if not runs or runs[-1].end() < len(line):
        return line
    words = line[: runs[-1].start()]
    closes_markup = words.count(b"<s>") > words.count(b"</s>") and not words[-1:].isspace()
    return line if closes_markup else words
