"""`rbmlm nbest add`, `tune` and `rerank`."""

import argparse
import logging
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rbmlm.files import atomic_write, check_output
from rbmlm.storage.ensemble_folder import member_paths
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    Parser,
    add_cache_dir,
    add_command,
    add_encoding,
    add_threads,
    whole_number,
)
from rbmlm_cli.scorers import add_connection, open_members, warn_of_unused_source
from rbmlm_rerank.formats import DIALECTS, SUBWORDS, ListFormat

if TYPE_CHECKING:
    from rbmlm.api.scorer import Scorer
    from rbmlm_rerank import Judge, NBestList

_logger = logging.getLogger("rbmlm")


class _Restarts(argparse.Action):
    """Even the default number of restarts asks for MERT, if it is written out."""

    def __call__(self, parser: Parser, namespace: Arguments, value: Any, _: Any = None) -> None:
        namespace.restarts, namespace.method = value, namespace.method or "mert"


def register(commands: Commands) -> None:
    """Add the subcommands."""
    about = "Add features to n-best lists, tune their weights, and rerank."
    steps = commands.add_parser("nbest", help=about, description=about).add_subparsers(
        metavar="STEP", required=True
    )

    parser = add_command(steps, "add", add)
    parser.add_argument(
        "--model",
        dest="scorers",
        action="append",
        type=lambda path: (path, None),
        metavar="MODEL",
        help="a file, or an ensemble's folder; may be repeated",
    )
    parser.add_argument(
        "--server",
        dest="scorers",
        action="append",
        type=lambda address: (None, address),
        metavar="HOST:PORT",
        help="may be repeated",
    )
    parser.add_argument(
        "--name",
        action="append",
        help="one for each model (default: RBMLM0, RBMLM1, ...); "
        "an ensemble's become RBMLMForward0 and so on",
    )
    parser.add_argument(
        "--source",
        metavar="FILE",
        help="what was translated, one line for each id (default: fairseq's S- lines)",
    )
    parser.add_argument(
        "--list-alignments",
        action="store_true",
        help="take the list's word alignments (default: the model aligns)",
    )
    _add_sentences(parser)
    parser.add_argument(
        "--count-unknown", action="store_true", help="add each model's count of unknown words too"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    _add_list(parser)
    add_cache_dir(parser)
    add_connection(parser)

    parser = add_command(steps, "tune", tune)
    parser.add_argument(
        "-o", "--output", required=True, metavar="WEIGHTS", help="the file to write"
    )
    parser.add_argument(
        "--init",
        metavar="MOSES.INI",
        help="start from these weights (default: those behind the list's totals)",
    )
    parser.add_argument(
        "--method",
        choices=["expected", "mert"],
        help="maximise the expected score (the default), or search as Moses' mert does",
    )
    parser.add_argument(
        "--restarts",
        type=whole_number(1, 100_000),
        action=_Restarts,
        default=20,
        metavar="N",
        help="use MERT, with so many restarts (its default: 20)",
    )
    parser.add_argument(
        "--average",
        type=whole_number(1),
        metavar="N",
        help="use MERT, and average its best N restarts (its default: half)",
    )
    add_threads(parser)
    _add_list(parser)
    _add_references(parser, required=True)

    parser = add_command(steps, "rerank", rerank)
    parser.add_argument("--weights", required=True, help="from `nbest tune`, or a moses.ini")
    parser.add_argument(
        "--sort", action="store_true", help="write the whole list, re-sorted, with new totals"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    _add_list(parser)
    _add_references(parser, required=False)


def _add_list(parser: Parser) -> None:
    parser.add_argument(
        "nbest", nargs="?", default="-", metavar="NBEST", help="default: standard input"
    )
    parser.add_argument(
        "--format", choices=DIALECTS, default="auto", help="`moses` covers Joshua, cdec and Marian"
    )
    parser.add_argument("--undo", choices=SUBWORDS, help="join subwords into words")
    parser.add_argument(
        "--factor",
        type=whole_number(-1, 999),
        metavar="N",
        help="the field of house|NN that is the word; -1 keeps tokens whole",
    )
    parser.add_argument(
        "--kaldi-cost",
        action="append",
        default=[],
        metavar="FILE",
        help="`utt-rank cost` lines, as a feature; may be repeated",
    )
    add_encoding(parser)


def _add_references(parser: Parser, *, required: bool) -> None:
    parser.add_argument(
        "--ref",
        nargs="+",
        action="extend",
        required=required,
        metavar="FILE",
        help="references, one line for each id",
    )
    parser.add_argument("--metric", choices=["bleu", "chrf", "wer"], default="bleu")
    parser.add_argument(
        "--tokenize",
        choices=["none", "13a", "intl", "zh", "char"],
        default="none",
        help="sacrebleu's tokeniser for BLEU (default: none)",
    )
    parser.add_argument("--lowercase", action="store_true", help="ignore case in the metric")
    _add_sentences(parser)
    parser.add_argument("--seed", type=whole_number(0), default=1, metavar="S")


def _add_sentences(parser: Parser) -> None:
    parser.add_argument(
        "--sentences",
        type=whole_number(1),
        metavar="N",
        help="how many there are, if the last ids may be missing",
    )


def _form(arguments: Arguments) -> ListFormat:
    return ListFormat(
        dialect=arguments.format,
        encoding=arguments.encoding,
        subwords=arguments.undo,
        factor=arguments.factor,
        kaldi_costs=arguments.kaldi_cost,
    )


def _read(arguments: Arguments) -> "NBestList":
    from rbmlm_rerank import NBestList

    return NBestList.read(arguments.nbest, _form(arguments), sentences=arguments.sentences)


def _judge(arguments: Arguments, nbest: "NBestList") -> "Judge":
    from rbmlm_rerank import Judge

    return Judge(
        nbest,
        arguments.ref,
        arguments.metric,
        tokenize=arguments.tokenize,
        lowercase=arguments.lowercase,
        encoding=arguments.encoding,
    )


def _write(arguments: Arguments, blocks: Iterable[bytes]) -> None:
    if arguments.output in (None, "-"):
        sys.stdout.buffer.writelines(blocks)
    else:
        with atomic_write(arguments.output) as file:
            file.writelines(blocks)


def add(arguments: Arguments) -> None:
    """Write the list with a score from each model added to its features."""
    from rbmlm_rerank import add_features, member_features

    if not arguments.scorers:
        arguments.parser.error("give --model MODEL or --server HOST:PORT")
    names = arguments.name or [f"RBMLM{number}" for number in range(len(arguments.scorers))]
    if not len(set(names)) == len(names) == len(arguments.scorers):
        arguments.parser.error("give one --name for each model, and none twice")
    if arguments.output:
        models = [model for model, _ in arguments.scorers if model]
        members = [
            path
            for model in models
            if os.path.isdir(model)
            for path in member_paths(model).values()
        ]
        check_output(arguments.output, [arguments.source, *models, *members])
    scorers: dict[str, Scorer] = {}
    for name, place in zip(names, arguments.scorers, strict=True):
        features = member_features(open_members(arguments, *place), name)
        if taken := features.keys() & scorers.keys():
            arguments.parser.error(f"two features would be named {min(taken)}; use --name")
        scorers |= features
    warn_of_unused_source(arguments, any(scorer.info.source for scorer in scorers.values()))
    _write(
        arguments,
        add_features(
            arguments.nbest,
            scorers,
            count_unknown=arguments.count_unknown,
            form=_form(arguments),
            source=arguments.source,
            list_alignments=arguments.list_alignments,
            sentences=arguments.sentences,
        ),
    )


def tune(arguments: Arguments) -> None:
    """Find the weights that give the best score against references."""
    import rbmlm_rerank

    check_output(arguments.output, [arguments.nbest, arguments.init, *arguments.ref])
    init = rbmlm_rerank.FeatureWeights.read(arguments.init) if arguments.init else None
    tuning = rbmlm_rerank.tune(
        _judge(arguments, _read(arguments)),
        init,
        restarts=arguments.restarts,
        average=arguments.average,
        seed=arguments.seed,
        threads=arguments.threads,
        method=arguments.method,
    )
    tuning.weights.write(arguments.output)
    averaged = f"best restart {tuning.best_restart:.2f}, averaged weights"
    _logger.info(
        "%s: before %.2f, %s %.2f; wrote %s",
        arguments.metric.upper().replace("CHRF", "chrF"),
        tuning.before,
        averaged if tuning.method == "mert" else "after",
        tuning.score,
        arguments.output,
    )


def rerank(arguments: Arguments) -> None:
    """Write the best hypothesis for each id; with --ref, report the change on standard error."""
    import rbmlm_rerank

    if arguments.output:
        check_output(arguments.output, [arguments.nbest, arguments.weights, *(arguments.ref or [])])
    weights = rbmlm_rerank.FeatureWeights.read(arguments.weights)
    nbest = _read(arguments)
    ranking = rbmlm_rerank.rerank(nbest, weights)
    judge = _judge(arguments, nbest) if arguments.ref else None
    if arguments.sort:
        _write(arguments, ranking.sorted_lines())
    else:
        lines = ranking.best()
        if nbest.keys is not None:
            lines = [
                f"{key} {line}".rstrip(" ") for key, line in zip(nbest.keys, lines, strict=True)
            ]
        _write(arguments, (f"{line}\n".encode() for line in lines))
    if judge:
        print(ranking.compare(judge, seed=arguments.seed), file=sys.stderr)
