"""`rbmlm nbest add`, `tune` and `rerank`."""

import logging
import os
import sys
from collections.abc import Iterable

import rbmlm
import rbmlm_rerank
from rbmlm.files import PathLike, text_output
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    add_cache_dir,
    add_command,
    add_output,
    add_threads,
    whole_number,
)
from rbmlm_cli.list_flags import add_list, add_references, form_of, judge_of, read_nbest, recall
from rbmlm_cli.outputs import STANDARD_OUTPUT, check_outputs, model_files
from rbmlm_cli.scorers import (
    add_connection,
    add_cores,
    by_name,
    needs_source,
    open_members,
    processes_for,
    shows_progress,
)
from rbmlm_cli.terminal import for_terminal
from rbmlm_rerank.lists.reading import ListReader
from rbmlm_rerank.lists.records.espnet_folder import result_files
from rbmlm_rerank.metrics.counting import METRICS

_logger = logging.getLogger("rbmlm")


def register(commands: Commands) -> None:
    """Add the subcommands."""
    about = "Add features to n-best lists, tune their weights, and rerank."
    steps = commands.add_parser("nbest", help=about, description=about).add_subparsers(
        metavar="STEP", required=True
    )

    parser = add_command(steps, "add", add)
    add_cores(parser)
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
    parser.add_argument(
        "--count-unknown", action="store_true", help="add each model's count of unknown words too"
    )
    add_output(parser)
    add_list(parser)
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
        metavar="N",
        help="use MERT, with N restarts (its default: 20)",
    )
    parser.add_argument(
        "--average",
        type=whole_number(1),
        metavar="N",
        help="use MERT, and average its best N restarts (its default: half)",
    )
    add_threads(parser)
    add_list(parser)
    add_references(parser, required=True)

    parser = add_command(steps, "rerank", rerank)
    parser.add_argument("--weights", required=True, help="from `nbest tune`, or a moses.ini")
    parser.add_argument(
        "--sort", action="store_true", help="write the whole list, re-sorted, with new totals"
    )
    add_output(parser)
    add_list(parser)
    add_references(parser, required=False)


def _check_output(arguments: Arguments, others: Iterable[PathLike | None]) -> None:
    output = STANDARD_OUTPUT if arguments.output in (None, "-") else arguments.output
    parts = result_files(arguments.nbest) if os.path.isdir(arguments.nbest) else []
    check_outputs(arguments, [output], [*others, *parts, *form_of(arguments).kaldi_costs.values()])


def _write(arguments: Arguments, blocks: Iterable[bytes]) -> None:
    if arguments.output not in (None, "-"):
        with text_output(arguments.output) as file:
            file.writelines(blocks)
    elif sys.stdout.isatty():
        sys.stdout.writelines(for_terminal(each.decode(errors="replace")) for each in blocks)
    else:
        sys.stdout.buffer.writelines(blocks)


def _may_replace_the_list(arguments: Arguments) -> bool:
    """`add` keeps everything in a list of Moses' format, so it may overwrite such a list."""
    names = arguments.nbest, arguments.output
    return (
        all(name and not name.startswith("/dev/") and os.path.isfile(name) for name in names)
        and os.path.samefile(*names)
        and ListReader(arguments.nbest, form_of(arguments)).dialect == "moses"
    )


def add(arguments: Arguments) -> None:
    """Write the list with a score from each model added to its features."""
    if not arguments.scorers:
        arguments.parser.error("give --model MODEL or --server HOST:PORT")
    names = arguments.name or [f"RBMLM{number}" for number in range(len(arguments.scorers))]
    if not len(set(names)) == len(names) == len(arguments.scorers):
        arguments.parser.error("give one --name for each model, and none twice")
    models = model_files(*(model for model, _ in arguments.scorers))
    nbest = None if _may_replace_the_list(arguments) else arguments.nbest
    _check_output(arguments, [nbest, arguments.source, *models])
    scorers: dict[str, rbmlm.Scorer] = {}
    for name, origin in zip(names, arguments.scorers, strict=True):
        own, members = open_members(arguments, *origin)
        value = by_name(members, own)
        features = rbmlm_rerank.member_features(value, name) if members else {name: value}
        if taken := features.keys() & scorers.keys():
            arguments.parser.error(f"two features would be named {min(taken)}; use --name")
        scorers |= features
    needs_source(arguments, scorers.values())  # only to warn: the list may hold its sources
    _write(
        arguments,
        rbmlm_rerank.add_features(
            arguments.nbest,
            scorers,
            count_unknown=arguments.count_unknown,
            form=form_of(arguments),
            source=arguments.source,
            list_alignments=arguments.list_alignments,
            sentences=arguments.sentences,
            processes=processes_for(arguments, scorers.values()),
            progress=shows_progress(arguments),
        ),
    )


def tune(arguments: Arguments) -> None:
    """Find weights that score better against references, as judged by cross-validation."""
    init = rbmlm_rerank.FeatureWeights.read(arguments.init) if arguments.init else None
    inputs = [arguments.nbest, arguments.init, *arguments.ref]
    _check_output(arguments, inputs + (init.other_files if init else []))
    judge = judge_of(arguments, read_nbest(arguments))
    tuning = rbmlm_rerank.tune(
        judge,
        init,
        restarts=arguments.restarts,
        average=arguments.average,
        seed=arguments.seed,
        threads=arguments.threads,
        method=arguments.method,
    )
    _write(arguments, [str(tuning.weights).encode()])
    scores = f"{METRICS[judge.metric]}: before {tuning.before:.2f}"
    if not tuning.gain:
        _logger.warning(
            "%s; cross-validation finds no gain large enough to trust, so %s keeps the "
            "decoder's choice. More dev sentences, or other features, may show one",
            scores,
            arguments.output,
        )
        return
    if tuning.best_restart is None:
        scores += f", after {tuning.score:.2f}"
    else:
        scores += f", best restart {tuning.best_restart:.2f}, averaged weights {tuning.score:.2f}"
    _logger.info("%s; cross-validated gain %.2f; wrote %s", scores, tuning.gain, arguments.output)


def rerank(arguments: Arguments) -> None:
    """Write the best hypothesis for each id; with --ref, report the change on standard error."""
    weights = rbmlm_rerank.FeatureWeights.read(arguments.weights)
    inputs = [arguments.nbest, arguments.weights, *(arguments.ref or [])]
    _check_output(arguments, inputs + weights.other_files)
    if weights.settings:
        recall(arguments, weights.settings)
    nbest = read_nbest(arguments)
    ranking = rbmlm_rerank.rerank(nbest, weights)
    judge = judge_of(arguments, nbest) if arguments.ref else None
    if arguments.sort:
        _write(arguments, nbest.encoding.encode(ranking.sorted_lines()))
    else:
        keys = nbest.keys or [""] * nbest.sentences
        lines = (f"{key} {text}".strip(" ") for key, text in zip(keys, ranking.best(), strict=True))
        _write(arguments, (f"{line}\n".encode() for line in lines))
    if judge:
        print(ranking.compare(judge, seed=arguments.seed), file=sys.stderr)
