"""Find the source sentence of each hypothesis in a list, and the list's own alignments."""

from rbmlm.api.sources import Sources
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm.text.subwords import join_subwords
from rbmlm_rerank.lists.formats import Block, ListFormat, without_ids


class ListSources:
    """The sources of one list: the lines of a file, or else the list's own `S-` lines."""

    def __init__(
        self, nbest: PathLike, source: PathLike | None, form: ListFormat, list_alignments: bool
    ) -> None:
        if nbest == source == "-":
            raise InputError("the list and --source cannot both be standard input")
        if list_alignments and form.subwords not in (None, "none"):
            raise InputError("--list-alignments count subwords, so they cannot go with --undo")
        self._name, self._file = source_name(nbest), source and source_name(source)
        self._subwords, self._list_alignments = form.subwords, list_alignments
        self._texts = dict(enumerate(read_lines(source, form.encoding))) if source else {}
        self._ids = 0  # the highest id so far, plus 1
        self._by_name: dict[str, list[str]] | None = None

    def of(self, block: Block) -> Sources:
        """Return the sources of a block's entries. Call it on every block, in order."""
        if block.entries and not block.ids:
            raise without_ids(self._name)
        text_of = self._named_text if block.ids == "names" else self._text
        for key, words in () if self._file else block.sources:
            self._texts[int(key)] = join_subwords(words.rstrip(b"\r"), self._subwords).decode()

        def location_of(index: int) -> str:
            return f"{self._name}, line {block.numbers[index]}"

        texts, alignments = [], []
        for index, row in enumerate(block.entries):
            try:
                texts.append(text_of(row[0].strip()))
                if self._list_alignments:
                    alignments.append(_alignment(row, block.features_at))
            except ValueError as error:
                raise InputError(f"{location_of(index)}: {error}") from None
        return Sources(texts, alignments if self._list_alignments else None, location_of)

    def _named_text(self, key: bytes) -> str:
        if self._by_name is None:
            self._by_name = {}
            for line in self._texts.values():
                name, *words = line.split(None, 1) or [""]
                self._by_name.setdefault(name, []).append("".join(words))
        if len(texts := self._by_name.get(key.decode(), [])) != 1:
            raise ValueError(
                f"the id {key.decode()[:40]!r} is no line number, so one line of --source must "
                f"start with it, but {len(texts)} do"
            )
        return texts[0]

    def _text(self, key: bytes) -> str:
        if len(key) > 18:
            raise ValueError(f"the id {key.decode()[:40]!r} is no line number, so it has no source")
        number = int(key)
        self._ids = max(self._ids, number + 1)
        if number in self._texts:
            return self._texts[number]
        if self._file:
            raise ValueError(
                f"id {number} has no source: {self._file} has only {len(self._texts):,} lines, "
                "and ids count from 0"
            )
        raise ValueError(
            f"id {number} has no source, which a model needs; give the sentences that were "
            "translated with --source FILE"
        )

    def check_length(self, sentences: int | None) -> None:
        """After the last block, refuse a file with more lines than the list has sentences."""
        lines, count = len(self._texts), sentences or self._ids
        beyond = (text.strip() for number, text in self._texts.items() if number >= count)
        if self._file and self._by_name is None and (lines < count or any(beyond)):
            raise InputError(
                f"{self._file}, line {min(count, lines) + 1}: the source has {lines:,} lines, but "
                f"{self._name} has {count:,} sentences. If this is its source, and only its last "
                f"ids are missing, add --sentences {lines}"
            )


def _alignment(row: list[bytes], features_at: int) -> str:
    """Find the alignment: Moses writes it after the total, and Marian before the features."""
    for field in row[2:features_at] + row[features_at + 2 :]:
        if b"=" not in field:
            return field.decode()
    raise ValueError("has no alignment; Moses writes one with -print-alignment-info-in-n-best")
