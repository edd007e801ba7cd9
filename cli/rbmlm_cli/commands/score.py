"""`rbmlm score`."""

import itertools
import json
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import rbmlm
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import split_words
from rbmlm.text.reader import read_blocks
from rbmlm.text.streams import source_name
from rbmlm_cli.arguments import Arguments, Commands, add_command, add_encoding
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
    add_encoding(parser)
    add_cores(parser)


def score(arguments: Arguments) -> None:
    """Print a score for each line: higher is better. A likelihood model's is a log probability."""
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
    from rbmlm.api.source_files import read_with_sources
    from rbmlm.api.workers import map_on_cores

    encoding, progress = arguments.encoding, shows_progress(arguments)
    processes = processes_for(arguments, printer.members.values())
    if arguments.source:
        pairs = read_with_sources(file, arguments.source, arguments.alignments, encoding, progress)
        return map_on_cores(printer.of_translations, pairs, processes)
    blocks = read_blocks(file, encoding, progress=progress)
    if arguments.server:  # one stream, so that the client keeps several batches in flight
        return printer.of_blocks(blocks)
    return map_on_cores(printer.of_block, blocks, processes)


@dataclass(frozen=True)
class _Printer:
    """Scores lines with every model, and returns what the command prints for them."""

    members: dict[str, "rbmlm.Scorer"]
    bos: bool
    eos: bool
    words: bool
    as_json: bool
    free_energy: bool

    def of_blocks(self, blocks: Iterable[bytes]) -> Iterator[str]:
        first, *others = self.members.values()
        flags = {"bos": self.bos, "eos": self.eos, "details": self.words}
        for lines, scores in first.score_blocks(blocks, **flags):
            yield self._text(lines, [scores, *(one.score_lines(lines, **flags) for one in others)])

    def of_block(self, block: bytes) -> str:
        return "".join(self.of_blocks([block]))

    def of_translations(self, block: tuple[bytes, "rbmlm.Sources"]) -> str:
        flags = {"bos": self.bos, "eos": self.eos, "details": self.words}
        each = [
            one.score_translations(block[0], block[1], **flags) for one in self.members.values()
        ]
        return self._text(block[0], each)

    def _text(self, lines: bytes, each: list["Scores"]) -> str:
        if self.words or self.as_json:
            pairs = zip(each, self.members.values(), strict=True)
            records = [_records(self, lines, scores, one.info) for scores, one in pairs]
            rows = (dict(zip(self.members, row, strict=True)) for row in zip(*records, strict=True))
            return "".join(_line(self, row.get("", row)) + "\n" for row in rows)
        columns = [(-one.totals if self.free_energy else one.totals).tolist() for one in each]
        numbers = tuple(itertools.chain.from_iterable(zip(*columns, strict=True)))
        return ("\t".join(["%.6f"] * len(columns)) + "\n") * len(columns[0]) % numbers


def _records(
    printer: _Printer, lines: bytes, scores: "Scores", info: "ModelInfo"
) -> Iterator[Record]:
    """Yield one model's record of each line."""
    name, sign = ("free_energy", -1) if printer.free_energy else ("score", 1)
    bos, eos = printer.bos, printer.eos
    extra_terms = FORMULAS[info.formula].extra_windows(info.order, bos, eos)
    signed = scores._replace(totals=sign * scores.totals, ngram_scores=sign * scores.ngram_scores)
    details = _word_details(lines, signed, info, bos, eos)
    columns = scores.totals.tolist(), scores.word_counts.tolist(), scores.unknown_counts.tolist()
    for total, words, unknown in zip(*columns, strict=True):
        record = {name: round(sign * total, 6), "word_count": words, "unknown_count": unknown}
        if info.is_probability:  # as in KenLM, unknown words and the sentence's end count
            terms = words + extra_terms
            record["perplexity"] = round(math.exp(min(-total / terms, 700)), 6) if terms else None
        yield record | next(details) if printer.words else record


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


def _line(printer: _Printer, record: Record) -> str:
    if printer.as_json:
        return json.dumps(record, ensure_ascii=False)
    total = record["free_energy" if printer.free_energy else "score"]
    pairs = zip(record["words"], record["word_scores"], strict=True)
    return "\t".join([f"{total:.6f}", *(f"{word} {value:.6f}" for word, value in pairs)])
