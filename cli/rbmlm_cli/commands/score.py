"""`rbmlm score`."""

import functools
import itertools
import json
import logging
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import rbmlm
from rbmlm.api.documents import MAX_LOG_PERPLEXITY
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import join_lines, split_words
from rbmlm.text.streams import source_name
from rbmlm_cli.arguments import Arguments, Commands, add_command
from rbmlm_cli.records import add_record_flags, record_reader
from rbmlm_cli.scorers import (
    add_cores,
    add_model_and_file,
    add_source,
    model_and_file,
    needs_source,
    open_members,
    processes_for,
    shows_progress,
)
from rbmlm_cli.terminal import for_terminal

if TYPE_CHECKING:
    from rbmlm.api.values import ModelInfo, Scores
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
    if arguments.words and not arguments.json and "" not in members:
        arguments.parser.error("for an ensemble, --words needs --json")
    if needs_source(arguments, members.values()) and not arguments.source:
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
    for member in members.values():
        member.check_text()


def _printed_blocks(arguments: Arguments, file: str, printer: "_Printer") -> Iterator[str]:
    from rbmlm.api.workers import map_on_cores
    from rbmlm_records.source_files import read_with_sources

    reader, progress = record_reader(arguments), shows_progress(arguments)
    processes = processes_for(arguments, printer.members.values())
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

    members: dict[str, "rbmlm.Scorer"]
    bos: bool
    eos: bool
    words: bool
    as_json: bool
    free_energy: bool

    @property
    def score_name(self) -> str:
        return "free_energy" if self.free_energy else "score"

    def of_blocks(self, blocks: Iterable[bytes]) -> Iterator[str]:
        first, *others = self.members.values()
        flags = {"bos": self.bos, "eos": self.eos, "details": self.words}
        for lines, scores in first.score_blocks(blocks, **flags):
            yield self._text(lines, [scores, *(one.score_lines(lines, **flags) for one in others)])

    def of_block(self, block: bytes) -> str:
        return "".join(self.of_blocks([block]))

    def of_records(self, form: "Format", are_documents: bool, batch: "Batch") -> tuple[str, int]:
        """Return a line for each record, and the number of those that have no sentence."""
        documents = [_sentences(text, are_documents) for text in form.texts(batch)]
        lines, columns = join_lines(list(itertools.chain(*documents))), []
        for one in self.members.values():
            parts = one.score_blocks([lines], bos=self.bos, eos=self.eos, details=self.words)
            scored = (each for part in parts for each in _records(self, *part, one.info))
            each = (list(itertools.islice(scored, len(document))) for document in documents)
            columns.append([_summed(self, sentences, one.info) for sentences in each])
        return self._lines(columns), documents.count([])

    def _lines(self, columns: Iterable[Iterable[Record]]) -> str:
        rows = (dict(zip(self.members, row, strict=True)) for row in zip(*columns, strict=True))
        return "".join(_line(self, row) + "\n" for row in rows)

    def of_translations(self, block: tuple[bytes, "rbmlm.Sources"]) -> str:
        flags = {"bos": self.bos, "eos": self.eos, "details": self.words}
        each = [
            one.score_translations(block[0], block[1], **flags) for one in self.members.values()
        ]
        return self._text(block[0], each)

    def _text(self, lines: bytes, each: list["Scores"]) -> str:
        if self.words or self.as_json:
            pairs = zip(each, self.members.values(), strict=True)
            return self._lines(_records(self, lines, scores, one.info) for scores, one in pairs)
        columns = [(-one.totals if self.free_energy else one.totals).tolist() for one in each]
        numbers = tuple(itertools.chain.from_iterable(zip(*columns, strict=True)))
        return ("\t".join(["%.6f"] * len(columns)) + "\n") * len(columns[0]) % numbers


def _records(
    printer: _Printer, lines: bytes, scores: "Scores", info: "ModelInfo"
) -> Iterator[Record]:
    """Yield one model's record of each line."""
    name, sign = printer.score_name, -1 if printer.free_energy else 1
    bos, eos = printer.bos, printer.eos
    signed = scores._replace(totals=sign * scores.totals, ngram_scores=sign * scores.ngram_scores)
    details = _word_details(lines, signed, info, bos, eos)
    columns = scores.totals.tolist(), scores.word_counts.tolist(), scores.unknown_counts.tolist()
    for total, words, unknown in zip(*columns, strict=True):
        record = {name: round(sign * total, 6), "word_count": words, "unknown_count": unknown}
        record |= _perplexity(printer, info, total, words, 1)
        yield record | next(details) if printer.words else record


def _perplexity(
    printer: _Printer, info: "ModelInfo", total: float, words: int, sentences: int
) -> Record:
    """As in KenLM, unknown words and the sentences' ends count."""
    if not info.is_probability:
        return {}
    terms = words + sentences * FORMULAS[info.formula].scores_end(printer.bos, printer.eos)
    value = round(math.exp(min(-total / terms, MAX_LOG_PERPLEXITY)), 6) if terms else None
    return {"perplexity": value}


def _sentences(text: str | None, is_document: bool) -> list[str]:
    if text is None:
        return []
    return list(filter(split_words, text.split("\n"))) if is_document else [text]


def _summed(printer: _Printer, sentences: list[Record], info: "ModelInfo") -> Record:
    """Return a document's record, from those of its sentences. With none it has no score."""
    names = printer.score_name, "word_count", "unknown_count"
    total, words, unknown = (sum(each[name] for each in sentences) for name in names)
    record: Record = dict(
        zip(names, (round(total, 6) if sentences else None, words, unknown), strict=True)
    )
    record |= _perplexity(
        printer, info, -total if printer.free_energy else total, words, len(sentences)
    )
    for name in ("words", "word_scores", "unknown") if printer.words else ():
        record[name] = [item for each in sentences for item in each[name]]
    return record


def _word_details(
    lines: bytes, scores: "Scores", info: "ModelInfo", bos: bool, eos: bool
) -> Iterator[Record]:
    """Give each word the score of the n-gram that it ends, and the end marker all the rest."""
    formula = FORMULAS[info.formula]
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


def _line(printer: _Printer, records: dict[str, Record]) -> str:
    """Return the output for one line, from each member's record."""
    if printer.as_json:
        return json.dumps(records.get("", records), ensure_ascii=False)
    totals = (record[printer.score_name] for record in records.values())
    cells = ["nan" if total is None else f"{total:.6f}" for total in totals]
    if printer.words:
        pairs = zip(records[""]["words"], records[""]["word_scores"], strict=True)
        cells += [f"{word} {value:.6f}" for word, value in pairs]
    return "\t".join(cells)
