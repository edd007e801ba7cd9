"""`rbmlm score`."""

import functools
import itertools
import json
import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import rbmlm
from rbmlm.api.documents import DocumentScores, Sums, as_perplexities
from rbmlm.api.values import ModelInfo, Scores
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import join_lines, split_words
from rbmlm.text.streams import source_name
from rbmlm_cli.arguments import Arguments, Commands, add_command
from rbmlm_cli.records import add_record_flags, record_reader
from rbmlm_cli.scorers import (
    Members,
    add_cores,
    add_model_and_file,
    add_source,
    by_name,
    model_and_file,
    needs_source,
    open_members,
    processes_for,
    shows_progress,
)
from rbmlm_cli.terminal import for_terminal

if TYPE_CHECKING:
    from rbmlm_records.formats import Batch, Format

_logger = logging.getLogger("rbmlm")

Record = dict[str, Any]  # what --json prints for one line and one model


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "score", score)
    add_model_and_file(parser)
    add_source(parser)
    parser.add_argument(
        "--words",
        action="store_true",
        help="also give each word's score: its log probability, or that of the n-gram it ends",
    )
    parser.add_argument("--json", action="store_true", help="write a JSON object for each line")
    parser.add_argument(
        "--free-energy", action="store_true", help="print +ΣF, for which lower is better"
    )
    parser.add_argument("--no-bos", action="store_true", help="the lines do not start sentences")
    parser.add_argument("--no-eos", action="store_true", help="the lines do not end sentences")
    add_record_flags(parser)
    add_cores(parser)


def score(arguments: Arguments) -> None:
    """Print each line's or document's score: higher is better. It may be a log probability."""
    if arguments.alignments and not arguments.source:
        arguments.parser.error("--alignments goes with --source")
    model, file = model_and_file(arguments)
    members = open_members(arguments, model, arguments.server)
    if arguments.words and not arguments.json and members.names:
        arguments.parser.error("for an ensemble, --words needs --json")
    if needs_source(arguments, members.scorers) and not arguments.source:
        raise rbmlm.InputError(
            f"{source_name(file)}, line 1: has no source, which the model needs; give the "
            "sentences that were translated with --source FILE"
        )
    printer = _Printer(
        members,
        bos=not arguments.no_bos,
        eos=not arguments.no_eos,
        words=arguments.words,
        as_json=arguments.json,
        free_energy=arguments.free_energy,
    )
    for text in _printed_blocks(arguments, file, printer):
        sys.stdout.write(for_terminal(text) if printer.words else text)
        sys.stdout.flush()
    for member in members.scorers:
        member.check_text()


def _printed_blocks(arguments: Arguments, file: str, printer: "_Printer") -> Iterator[str]:
    from rbmlm.workers import map_on_cores
    from rbmlm_records.source_files import read_with_sources

    reader, progress = record_reader(arguments), shows_progress(arguments)
    processes = processes_for(arguments, printer.members.scorers)
    if arguments.source:
        pairs = read_with_sources(reader, file, arguments.source, arguments.alignments, progress)
        return map_on_cores(printer.of_translations, pairs, processes)
    if reader.part or reader.skip_bad_lines:
        form, batches = reader.open(file, progress=progress)
        job = functools.partial(printer.of_records, form, bool(reader.part))
        return _counting_unscored(form.name, map_on_cores(job, batches, processes))
    blocks = reader.plain_blocks(file, progress=progress)
    if arguments.server:  # one stream, so that the client keeps several batches in flight
        return printer.of_blocks(blocks)
    return map_on_cores(printer.of_block, blocks, processes)


def _counting_unscored(name: str, parts: Iterable[tuple[str, int]]) -> Iterator[str]:
    total = 0
    for text, unscored in parts:
        total += unscored
        yield text
    if total:
        _logger.warning("%s: %s of the records had no text to read, and got no score", name, total)


@dataclass(frozen=True)
class _Printer:
    """Scores lines with every model, and returns what the command prints for them."""

    members: Members
    bos: bool
    eos: bool
    words: bool
    as_json: bool
    free_energy: bool

    @property
    def score_name(self) -> str:
        return "free_energy" if self.free_energy else "score"

    @property
    def _flags(self) -> dict[str, bool]:
        return {"bos": self.bos, "eos": self.eos, "details": self.words}

    def of_blocks(self, blocks: Iterable[bytes]) -> Iterator[str]:
        first, *others = self.members.scorers
        for lines, scores in first.score_blocks(blocks, **self._flags):
            yield self._text(
                lines, [scores, *(one.score_lines(lines, **self._flags) for one in others)]
            )

    def of_block(self, block: bytes) -> str:
        return "".join(self.of_blocks([block]))

    def of_records(self, form: "Format", are_documents: bool, batch: "Batch") -> tuple[str, int]:
        """Return a line for each record, and the number of those that have no sentence."""
        documents = [_sentences(text, are_documents) for text in form.texts(batch)]
        texts, sizes = list(map("\n".join, documents)), list(map(len, documents))
        if are_documents and self.as_json and self.bos and self.eos and not self.words:
            scored = ((one.score_documents(texts), one.info) for one in self.members.scorers)
            return self._joined(_records(self, x.sums, x, info) for x, info in scored), sizes.count(
                0
            )
        lines = join_lines(list(itertools.chain(*documents)))
        each = [
            Scores.join(part for _, part in one.score_blocks([lines], **self._flags))
            for one in self.members.scorers
        ]
        return self._lines(lines, each, texts, sizes), sizes.count(0)

    def _lines(
        self,
        lines: bytes,
        each: list[Scores],
        texts: list[str],
        sizes: list[int],
        sources: Sequence[str] | None = None,
    ) -> str:
        """Return a line for each of the `texts`, which are runs of `sizes` lines."""
        columns = []
        for scores, scorer in zip(each, self.members.scorers, strict=True):
            has_bits, info = self.as_json and scorer.info.is_probability, scorer.info
            counts = scorer.score_documents(texts, sources) if has_bits else None
            records = _records(self, Sums.summed(scores, sizes), counts, info)
            if self.words:
                records = _with_words(records, sizes, _word_details(self, lines, scores, info))
            columns.append(records)
        return self._joined(columns)

    def _joined(self, columns: Iterable[Iterator[Record]]) -> str:
        return "".join(_line(self, row) + "\n" for row in zip(*columns, strict=True))

    def of_translations(self, block: tuple[bytes, "rbmlm.Sources"]) -> str:
        (lines, sources), flags = block, self._flags
        each = [one.score_translations(lines, sources, **flags) for one in self.members.scorers]
        return self._text(lines, each, sources.texts)

    def _text(self, lines: bytes, each: list[Scores], sources: Sequence[str] | None = None) -> str:
        if self.words or self.as_json:
            texts = lines.decode().split("\n")[: len(each[0].totals)]
            return self._lines(lines, each, texts, [1] * len(texts), sources)
        columns = [(-one.totals if self.free_energy else one.totals).tolist() for one in each]
        numbers = tuple(itertools.chain.from_iterable(zip(*columns, strict=True)))
        return ("\t".join(["%.6f"] * len(columns)) + "\n") * len(columns[0]) % numbers


def _records(
    printer: _Printer, sums: Sums, counts: DocumentScores | None, info: ModelInfo
) -> Iterator[Record]:
    """Yield one model's record of each run of lines. A run of none has no score."""
    sign, measures = -1 if printer.free_energy else 1, {}
    if counts and info.is_probability:
        logs = sums.log_perplexities(FORMULAS[info.formula].scores_end(printer.bos, printer.eos))
        measures = {"perplexity": as_perplexities(logs), "bits": counts._replace(sums=sums).bits()}
    columns = (each.tolist() for each in (*sums, *measures.values()))
    for total, words, unknown, size, *values in zip(*columns, strict=True):
        score = round(sign * total, 6) if size else None
        record = {printer.score_name: score, "word_count": words, "unknown_count": unknown}
        for name, value in zip(measures, values, strict=True):
            record[name] = None if math.isnan(value) else round(value, 6)
        yield record


def _with_words(
    records: Iterator[Record], sizes: list[int], details: Iterator[Record]
) -> Iterator[Record]:
    for record, size in zip(records, sizes, strict=True):
        own = list(itertools.islice(details, size))
        for name in ("words", "word_scores", "unknown"):
            record[name] = [item for each in own for item in each[name]]
        yield record


def _sentences(text: str | None, is_document: bool) -> list[str]:
    if text is None:
        return []
    return list(filter(split_words, text.split("\n"))) if is_document else [text]


def _word_details(
    printer: _Printer, lines: bytes, scores: Scores, info: ModelInfo
) -> Iterator[Record]:
    """Give each word the score of the n-gram that it ends, and the end marker all the rest."""
    formula, bos, eos = FORMULAS[info.formula], printer.bos, printer.eos
    if printer.free_energy:
        scores = scores._replace(totals=-scores.totals, ngram_scores=-scores.ngram_scores)
    has_end, unscored = formula.scores_end(bos, eos), formula.unscored_words(info.order, bos)
    ngram_scores, flags = iter(scores.ngram_scores.tolist()), iter(scores.unknown_flags.tolist())
    texts = info.text.normalize(lines).decode().split("\n")
    for line, total in zip(texts, scores.totals.tolist(), strict=False):
        words = split_words(line)
        ends = range(len(words) + formula.end_windows(info.order) * has_end)
        values = [next(ngram_scores) if end >= unscored else 0.0 for end in ends]
        unknown = [next(flags) for _ in words]
        if 0 < len(values) <= unscored:  # the line is shorter than an n-gram, so it is estimated
            values[-1] = total
        if has_end:
            values[len(words) :] = [sum(values[len(words) :])]
            words, unknown = [*words, formula.end_marker], [*unknown, False]
        rounded = [round(value, 6) for value in values]
        yield {"words": words, "word_scores": rounded, "unknown": unknown}


def _line(printer: _Printer, records: Sequence[Record]) -> str:
    """Return the output for one line, from each member's record."""
    if printer.as_json:
        return json.dumps(by_name(printer.members.names, records), ensure_ascii=False)
    totals = (record[printer.score_name] for record in records)
    cells = ["nan" if total is None else f"{total:.6f}" for total in totals]
    if printer.words:
        pairs = zip(records[0]["words"], records[0]["word_scores"], strict=True)
        cells += [f"{word} {value:.6f}" for word, value in pairs]
    return "\t".join(cells)
