"""`rbmlm score`."""

import functools
import itertools
import json
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import split_words
from rbmlm.text.reader import read_blocks
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    add_command,
    add_encoding,
)
from rbmlm_cli.scorers import (
    add_model_and_file,
    add_source,
    check_source,
    model_and_file,
    open_members,
)
from rbmlm_cli.terminal import for_terminal

if TYPE_CHECKING:
    from rbmlm.api.scorer import Scorer
    from rbmlm.api.values import ModelInfo, Scores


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
    check_source(arguments, file, members.values())
    for lines, each in _scored_blocks(arguments, file, list(members.values())):
        if arguments.words or arguments.json:
            infos = (member.info for member in members.values())
            columns = map(functools.partial(_described, arguments, lines), each, infos)
            rows = (dict(zip(members, row, strict=True)) for row in zip(*columns, strict=True))
            text = "".join(_line(arguments, row.get("", row)) for row in rows)
            sys.stdout.write(for_terminal(text))
        else:
            sys.stdout.write(_columns(arguments, each))
        sys.stdout.flush()
    for member in members.values():
        member.check_text()


def _scored_blocks(
    arguments: Arguments, file: str, scorers: list["Scorer"]
) -> Iterator[tuple[bytes, list["Scores"]]]:
    """Yield runs of lines, with each scorer's scores."""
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


def _described(
    arguments: Arguments, lines: bytes, scores: "Scores", info: "ModelInfo"
) -> Iterator[dict[str, Any]]:
    """Return one model's record of each line."""
    bos, eos, totals = not arguments.no_bos, not arguments.no_eos, scores.totals
    if arguments.free_energy:
        scores = scores._replace(totals=-scores.totals, ngram_scores=-scores.ngram_scores)
    records = _records(scores, _score_name(arguments))
    if info.is_probability:
        terms = scores.word_counts + FORMULAS[info.formula].extra_windows(info.order, bos, eos)
        records = map(_with_perplexity, records, totals.tolist(), terms.tolist())
    return _with_words(records, lines, scores, info, bos, eos) if arguments.words else records


def _score_name(arguments: Arguments) -> str:
    return "free_energy" if arguments.free_energy else "score"


def _line(arguments: Arguments, record: dict[str, Any]) -> str:
    if arguments.json:
        return json.dumps(record, ensure_ascii=False) + "\n"
    return _plain(record, _score_name(arguments)) + "\n"


def _records(scores: "Scores", name: str) -> Iterator[dict[str, Any]]:
    columns = scores.totals.tolist(), scores.word_counts.tolist(), scores.unknown_counts.tolist()
    for total, words, unknown in zip(*columns, strict=True):
        yield {name: round(total, 6), "word_count": words, "unknown_count": unknown}


def _with_perplexity(record: dict[str, Any], total: float, terms: int) -> dict[str, Any]:
    """As in KenLM, unknown words and the sentence's end count."""
    perplexity = round(math.exp(min(-total / terms, 700)), 6) if terms else None
    return record | {"perplexity": perplexity}


def _with_words(
    records: Iterator[dict[str, Any]],
    lines: bytes,
    scores: "Scores",
    info: "ModelInfo",
    bos: bool,
    eos: bool,
) -> Iterator[dict[str, Any]]:
    """Give each word its n-gram, and the closing ones to `</s>`, or if read backward to `<s>`."""
    formula = FORMULAS[info.formula]
    marked, unscored = formula.scores_end(bos, eos), formula.unscored_words(info.order, bos)
    ngram_scores, flags = iter(scores.ngram_scores.tolist()), iter(scores.unknown_flags.tolist())
    texts = info.text.normalize(lines).decode().split("\n")
    for record, line, total in zip(records, texts, scores.totals.tolist(), strict=False):
        words = split_words(line)
        ends = range(len(words) + formula.end_windows(info.order) * marked)
        values = [next(ngram_scores) if end >= unscored else 0.0 for end in ends]
        unknown = [next(flags) for _ in words]
        if 0 < len(values) <= unscored:  # too short for an n-gram, so it has an estimate
            values[-1] = total
        if marked:
            values[len(words) :] = [sum(values[len(words) :])]
            words, unknown = [*words, formula.end_marker], [*unknown, False]
        yield record | {
            "words": words,
            "word_scores": [round(value, 6) for value in values],
            "unknown": unknown,
        }


def _plain(record: dict[str, Any], name: str) -> str:
    pairs = zip(record["words"], record["word_scores"], strict=True)
    return "\t".join([f"{record[name]:.6f}", *(f"{word} {value:.6f}" for word, value in pairs)])
