"""`rbmlm score`."""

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
from rbmlm_cli.scorers import add_model_and_file, scorer_and_file

if TYPE_CHECKING:
    from rbmlm.api.values import ModelInfo, Scores


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "score", score)
    add_model_and_file(parser)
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
    scorer, file = scorer_and_file(arguments)
    blocks = read_blocks(file, arguments.encoding)
    bos, eos = not arguments.no_bos, not arguments.no_eos
    for lines, scores in scorer.score_blocks(blocks, bos=bos, eos=eos, details=arguments.words):
        totals = scores.totals
        if arguments.free_energy:
            scores = scores._replace(totals=-scores.totals, ngram_scores=-scores.ngram_scores)
        if arguments.words or arguments.json:
            name = "free_energy" if arguments.free_energy else "score"
            records = _records(scores, name)
            if scorer.info.is_probability:
                terms = scores.word_counts + FORMULAS[scorer.info.formula].extra_windows(
                    scorer.order, bos, eos
                )
                records = map(_with_perplexity, records, totals.tolist(), terms.tolist())
            if arguments.words:
                records = _with_words(records, lines, scores, scorer.info, bos, eos)
            output = (
                json.dumps(record, ensure_ascii=False) if arguments.json else _plain(record, name)
                for record in records
            )
            sys.stdout.write("".join(f"{line}\n" for line in output))
        else:
            sys.stdout.write("%.6f\n" * len(scores.totals) % tuple(scores.totals.tolist()))
        sys.stdout.flush()
    scorer.check_text()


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
    marker, marked = ("<s>", bos) if formula.backward else ("</s>", eos)
    unscored = 0 if bos or formula.is_probability else info.order - 1
    ngram_scores, flags = iter(scores.ngram_scores.tolist()), iter(scores.unknown_flags.tolist())
    for record, line in zip(records, info.text.normalize(lines).decode().split("\n"), strict=False):
        words = split_words(line)
        ends = range(len(words) + formula.extra_windows(info.order, True, True) * marked)
        values = [next(ngram_scores) if end >= unscored else 0.0 for end in ends]
        unknown = [next(flags) for _ in words]
        if marked:
            values[len(words) :] = [sum(values[len(words) :])]
            words, unknown = [*words, marker], [*unknown, False]
        yield record | {
            "words": words,
            "word_scores": [round(value, 6) for value in values],
            "unknown": unknown,
        }


def _plain(record: dict[str, Any], name: str) -> str:
    pairs = zip(record["words"], record["word_scores"], strict=True)
    return "\t".join([f"{record[name]:.6f}", *(f"{word} {value:.6f}" for word, value in pairs)])
