"""`rbmlm train` and `rbmlm classes`."""

import argparse
import dataclasses
import inspect
import logging
import sys
from pathlib import Path
from typing import Any

from rbmlm.storage.ensemble_folder import UNFINISHED
from rbmlm.text.units import UNITS
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    Parser,
    add_command,
    add_text_settings,
    add_threads,
    numbers,
    text_settings,
    whole_number,
)
from rbmlm_cli.outputs import check_outputs
from rbmlm_cli.records import add_record_flags, record_flags
from rbmlm_training.options import (
    DEFAULT_CLASSES,
    DEFAULT_MERGES,
    DEFAULT_PIECES,
    MAX_CLASSES,
    TrainingOptions,
    flag,
)

_logger = logging.getLogger("rbmlm")


def register(commands: Commands) -> None:
    """Add the subcommands."""
    parser = add_command(commands, "train", train)
    _add_corpus(parser, "MODEL")
    parser.add_argument(
        "--valid", metavar="FILE", help="validation text (default: 1%% of the corpus)"
    )
    parser.add_argument(
        "--corpus-weights",
        type=numbers,
        metavar="5,1",
        help="how much a sentence of each CORPUS counts; only the ratios matter",
    )
    parser.add_argument(
        "--class-file",
        dest="class_files",
        action="append",
        default=[],
        metavar="FILE",
        help="classes from mkcls, Brown clustering or word2vec; may be repeated",
    )
    parser.add_argument(
        "--vocab", metavar="FILE", help="keep only these words; counts beside them are ignored"
    )
    parser.add_argument(
        "--units",
        choices=UNITS,
        default=argparse.SUPPRESS,
        help="what the model cuts all text into; the last two need no tokenising (default: word)",
    )
    parser.add_argument(
        "--piece-count",
        type=whole_number(10, 1_000_000),
        default=argparse.SUPPRESS,
        metavar="N",
        help=f"for --units sentencepiece: the most pieces (default: {DEFAULT_PIECES}, "
        "or more for a text of many different characters)",
    )
    parser.add_argument("--init", metavar="MODEL", help="adapt this model, and add the new words")
    parser.add_argument("--resume", action="store_true", help="continue a run that was stopped")
    parser.add_argument("--log", metavar="FILE", help="write a JSON line for each epoch")
    parser.add_argument("--plot", metavar="FILE", help="draw the learning curve (.png, .svg, .pdf)")
    parser.add_argument(
        "--ensemble",
        action="store_true",
        help="train a sentence model, a forward and a backward likelihood model, "
        "and with --source a fourth, into the folder MODEL",
    )
    add = parser.add_argument_group("with parallel text").add_argument
    add(
        "--source",
        action="append",
        metavar="FILE",
        help="what CORPUS translates, line by line; once for each CORPUS. Implies likelihood",
    )
    add("--valid-source", metavar="FILE", help="what --valid translates")
    add(
        "--alignments",
        action="append",
        metavar="FILE",
        help="alignment links as `0-0 1-2`, source first; once for each CORPUS (default: learned)",
    )
    add(
        "--source-language",
        metavar="CODE",
        help="the source's language, for --tokenize and --lowercase",
    )
    add("--source-field", metavar="NAME", help="like --field, for the source (default: the same)")
    add("--source-column", metavar="N|NAME", help="like --column, for the source")
    _add_training_options(parser)
    add = parser.add_argument_group(
        "on several machines; --threads is then for each worker"
    ).add_argument
    add("--ray", metavar="ADDRESS", help="a Ray head's HOST:PORT; or local, to start Ray here")
    add("--workers", type=whole_number(1, 1024), metavar="W", help="default: one for each node")
    add(
        "--merges",
        type=whole_number(1, 100_000),
        metavar="N",
        help=f"how often an epoch merges the workers' weights (default: {DEFAULT_MERGES})",
    )

    parser = add_command(commands, "classes", classes)
    _add_corpus(parser, "FILE")
    parser.add_argument(
        "--classes", type=whole_number(1, MAX_CLASSES), default=50, metavar="C", help="default: 50"
    )
    parser.add_argument(
        "--min-count", type=whole_number(1), default=1, metavar="N", help="leave out rarer words"
    )


def _add_corpus(parser: Parser, output: str) -> None:
    parser.add_argument(
        "corpus", nargs="*", default=["-"], metavar="CORPUS", help="one sentence on each line"
    )
    parser.add_argument("-o", "--output", required=True, metavar=output, help="the file to write")
    add_record_flags(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="for the encoded corpus, 4 bytes a word")
    add_threads(parser)
    parser.add_argument(
        "--skip-bad-bytes",
        action="store_true",
        help="leave out bytes of the text that are not valid in its encoding, and count them",
    )
    add_text_settings(parser)


def _add_training_options(parser: Parser) -> None:
    """Flags not given stay out of the arguments, so --resume and --init can supply them."""
    group = parser.add_argument_group(
        "model and objective",
        "A large corpus gets fewer --epochs. --objective likelihood sets its own --epochs, "
        "--patience, --l2 and --no-average, and --hidden 256 from 100 million words",
        argument_default=argparse.SUPPRESS,
    )
    for field in dataclasses.fields(TrainingOptions):
        kind, default = field.metadata["kind"], field.default
        details: dict[str, Any] = {"type": kind, "metavar": "N" if kind is int else "X"}
        if kind is bool:
            details = {
                "action": argparse.BooleanOptionalAction if default is not False else "store_true"
            }
        elif kind is str:
            details = {"choices": field.metadata["allowed"]}
        elif field.name == "classes":
            details["action"], default = "append", " and ".join(map(str, DEFAULT_CLASSES))
        about = field.metadata["help"] + (f" (default: {default})" if default else "")
        group.add_argument(flag(field.name), help=about, **details)


def _given(arguments: Arguments, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if name in arguments}


def train(arguments: Arguments) -> None:
    """Train a model on text."""
    if (arguments.workers or arguments.merges) and not arguments.ray:
        arguments.parser.error("--workers and --merges go with --ray")
    if arguments.ensemble and (arguments.init or arguments.ray):
        arguments.parser.error("--ensemble trains new models on one machine: no --init or --ray")
    settings = _given(arguments, *(field.name for field in dataclasses.fields(TrainingOptions)))
    TrainingOptions(**settings)  # refuses bad values before the slow imports
    import rbmlm_training
    from rbmlm_training.loop.checkpoint import checkpoint_path

    # Each of the other flags is the keyword argument of the same name.
    keywords = inspect.signature(rbmlm_training.train).parameters
    settings |= _given(arguments, *keywords, "units", "piece_count")
    settings |= record_flags(arguments)
    settings |= text_settings(arguments) | {"progress": sys.stderr.isatty() and not arguments.quiet}
    output = arguments.output
    try:
        if arguments.ensemble:
            for name in ("init", "ray", "workers", "merges"):
                del settings[name]
            rbmlm_training.train_ensemble(**settings)
        else:
            rbmlm_training.train(**settings)
    except KeyboardInterrupt:
        if (Path(output, UNFINISHED) if arguments.ensemble else checkpoint_path(output)).exists():
            _logger.warning("interrupted; run the same command with --resume to continue")
        raise
    _logger.info("wrote %s", arguments.output)


def classes(arguments: Arguments) -> None:
    """Induce word classes, and write them as mkcls does."""
    check_outputs(arguments, [arguments.output], arguments.corpus)
    from rbmlm_training import induce_classes
    from rbmlm_training.data.word_files import write_class_file

    settings = _given(arguments, *inspect.signature(induce_classes).parameters, "min_count")
    induced = induce_classes(**settings | record_flags(arguments) | text_settings(arguments))
    write_class_file(induced, arguments.output)
    words, count = f"{len(induced):,}", len(set(induced.values()))
    _logger.info("wrote %s words in %d classes to %s", words, count, arguments.output)
