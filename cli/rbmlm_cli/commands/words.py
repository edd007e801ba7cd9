"""`rbmlm neighbors`, `fill`, `explain` and `plot`."""

import logging
import os
import sys
from typing import TYPE_CHECKING

import rbmlm
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    add_cache_dir,
    add_command,
    add_encoding,
    whole_number,
)
from rbmlm_cli.outputs import STANDARD_OUTPUT, check_outputs
from rbmlm_cli.terminal import escape_controls, show, show_json

if TYPE_CHECKING:
    from rbmlm.analysis.gaps import WordFit

_logger = logging.getLogger("rbmlm")

_COLOURS = ((0.05, "32"), (0.002, "33"), (0.0, "31"))  # green, yellow and red, by probability


def register(commands: Commands) -> None:
    """Add the subcommands."""
    parsers = {
        run.__name__: add_command(commands, run.__name__, run)
        for run in (neighbors, fill, explain, plot)
    }
    for parser in parsers.values():
        parser.add_argument("model", metavar="MODEL")
    for name, top in (("neighbors", 10), ("fill", 10), ("explain", 3)):
        parsers[name].add_argument(
            "--top", type=whole_number(1), default=top, metavar="K", help="default: %(default)s"
        )
        parsers[name].add_argument("--json", action="store_true", help="write JSON lines")
    parsers["neighbors"].add_argument("words", nargs="+", metavar="WORD")
    parsers["fill"].add_argument("sentence", metavar="SENTENCE", help='such as "a man ___ a horse"')
    parsers["explain"].add_argument(
        "sentences", nargs="*", metavar="SENTENCE", help="default: the lines of standard input"
    )
    parsers["explain"].add_argument("--color", choices=["auto", "always", "never"], default="auto")
    add_encoding(parsers["explain"])
    add_cache_dir(parsers["fill"])
    add_cache_dir(parsers["explain"])
    parsers["plot"].add_argument(
        "-o", "--output", required=True, metavar="FILE", help=".png, .svg or .pdf"
    )
    parsers["plot"].add_argument(
        "--words", type=whole_number(5, 3000), default=400, metavar="N", help="default: 400"
    )
    parsers["plot"].add_argument("--seed", type=whole_number(0), default=1, metavar="S")


def neighbors(arguments: Arguments) -> None:
    """Print the words whose vectors are closest, by cosine."""
    vectors = rbmlm.WordVectors.of(rbmlm.read_model(arguments.model))
    for word in arguments.words:
        found = vectors.neighbors(word, arguments.top)
        if arguments.json:
            show_json({"word": word, "neighbors": [each._asdict() for each in found]})
        else:
            listed = ", ".join(f"{each.word} {each.similarity:.2f}" for each in found)
            print(escape_controls(f"{word}: {listed}"))


def fill(arguments: Arguments) -> None:
    """Print the best words for a gap, with their probabilities there."""
    scorer = rbmlm.LocalScorer(arguments.model, arguments.cache_dir)
    for guess in scorer.fill(arguments.sentence, arguments.top):
        if arguments.json:
            show_json(guess._asdict())
        else:
            show(f"{guess.word}\t{guess.probability:.4f}")


def explain(arguments: Arguments) -> None:
    """Show how well each word of a sentence fits, and what would fit better."""
    scorer = rbmlm.LocalScorer(arguments.model, arguments.cache_dir)
    automatic = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    coloured = automatic if arguments.color == "auto" else arguments.color == "always"
    if (sentences := arguments.sentences) in ([], ["-"]):
        check_outputs(arguments, [STANDARD_OUTPUT], ["-"])
        sentences = rbmlm.read_lines("-", arguments.encoding)
    for sentence in sentences:
        score, fits = scorer.score(sentence), scorer.explain(sentence, arguments.top)
        if arguments.json:
            words = [
                fit._asdict() | {"better": [each._asdict() for each in fit.better]} for fit in fits
            ]
            show_json({"score": score, "words": words})
            continue
        print(f"{score:.2f}  " + " ".join(_paint(fit, 0, coloured) for fit in fits))
        width = max((len(escape_controls(fit.word)) for fit in fits), default=0)
        for fit in fits:
            better = ", ".join(f"{each.word} {each.probability:.2f}" for each in fit.better)
            rank = "unknown" if fit.unknown else f"rank {fit.rank}"
            word = _paint(fit, width, coloured)
            print(f"  {word}  {fit.probability:.4f}  {rank:<11}{escape_controls(better)}".rstrip())
        print(flush=True)


def _paint(fit: "WordFit", width: int, coloured: bool) -> str:
    text = escape_controls(fit.word).ljust(width)
    code = next(code for least, code in _COLOURS if fit.probability >= least)
    return f"\x1b[{code}m{text}\x1b[0m" if coloured else text


def plot(arguments: Arguments) -> None:
    """Draw a t-SNE map of the frequent words."""
    from rbmlm_training.plots import draw_word_map

    check_outputs(arguments, [arguments.output], [arguments.model])
    vectors = rbmlm.WordVectors.of(rbmlm.read_model(arguments.model))
    if len(vectors.words) < arguments.words:
        _logger.warning("--words %d: the model has only %d", arguments.words, len(vectors.words))
    draw_word_map(vectors, arguments.output, arguments.words, arguments.seed)
