"""`rbmlm score`."""

import itertools
import json
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import rbmlm
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import split_words
from rbmlm.text.reader import read_blocks
from rbmlm.text.streams import source_name
from rbmlm_cli.arguments import Arguments, Commands, add_command, add_encoding
from rbmlm_cli.scorers import (
    add_model_and_file,
    add_source,
    model_and_file,
    needs_source,
    open_members,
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
    for lines, each in _scored_blocks(arguments, file, list(members.values())):
        if arguments.words or arguments.json:
            pairs = zip(each, members.values(), strict=True)
            columns = [_records(arguments, lines, scores, one.info) for scores, one in pairs]
            rows = (dict(zip(members, row, strict=True)) for row in zip(*columns, strict=True))
            text = "".join(_line(arguments, row.get("", row)) + "\n" for row in rows)
            sys.stdout.write(for_terminal(text))
        else:
            sys.stdout.write(_columns(arguments, each))
        sys.stdout.flush()
    for member in members.values():
        member.check_text()


def _scored_blocks(
    arguments: Arguments, file: str, scorers: list["rbmlm.Scorer"]
) -> Iterator[tuple[bytes, list["Scores"]]]:
    """Yield blocks of lines, with each scorer's scores."""
    from rbmlm.api.source_files import read_with_sources

    flags = {"bos": not arguments.no_bos, "eos": not arguments.no_eos, "details": arguments.words}
    if arguments.source:
        for lines, sources in read_with_sources(
            file, arguments.source, arguments.alignments, arguments.encoding
        ):
            yield lines, [scorer.score_translations(lines, sources, **flags) for scorer in scorers]
        return
    for lines, first in scorers[0].score_blocks(read_blocks(file, arguments.encoding), **flags):
        yield lines, [first, *(scorer.score_lines(lines, **flags) for scorer in scorers[1:])]


def _columns(arguments: Arguments, each: list["Scores"]) -> str:
    """Return a line for each sentence, with tabs between the models' scores."""
    columns = [(-one.totals if arguments.free_energy else one.totals).tolist() for one in each]
    numbers = tuple(itertools.chain.from_iterable(zip(*columns, strict=True)))
    return ("\t".join(["%.6f"] * len(columns)) + "\n") * len(columns[0]) % numbers


def _records(
    arguments: Arguments, lines: bytes, scores: "Scores", info: "ModelInfo"
) -> Iterator[Record]:
    """Yield one model's record of each line."""
    name, sign = ("free_energy", -1) if arguments.free_energy else ("score", 1)
    bos, eos = not arguments.no_bos, not arguments.no_eos
    extra_terms = FORMULAS[info.formula].extra_windows(info.order, bos, eos)
    signed = scores._replace(totals=sign * scores.totals, ngram_scores=sign * scores.ngram_scores)
    details = _word_details(lines, signed, info, bos, eos)
    columns = scores.totals.tolist(), scores.word_counts.tolist(), scores.unknown_counts.tolist()
    for total, words, unknown in zip(*columns, strict=True):
        record = {name: round(sign * total, 6), "word_count": words, "unknown_count": unknown}
        if info.is_probability:  # as in KenLM, unknown words and the sentence's end count
            terms = words + extra_terms
            record["perplexity"] = round(math.exp(min(-total / terms, 700)), 6) if terms else None
        yield record | next(details) if arguments.words else record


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


def _line(arguments: Arguments, record: Record) -> str:
    if arguments.json:
        return json.dumps(record, ensure_ascii=False)
    total = record["free_energy" if arguments.free_energy else "score"]
    pairs = zip(record["words"], record["word_scores"], strict=True)
    return "\t".join([f"{total:.6f}", *(f"{word} {value:.6f}" for word, value in pairs)])
