"""`rbmlm filter`."""

import argparse
import contextlib
import logging
import math
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from rbmlm.errors import InputError
from rbmlm.plotting import check_plot
from rbmlm_cli.arguments import Arguments, Commands, add_cache_dir, add_command
from rbmlm_cli.outputs import STANDARD_OUTPUT, check_outputs, model_files
from rbmlm_cli.records import add_record_flags, record_reader
from rbmlm_cli.scorers import (
    add_connection,
    add_cores,
    open_members,
    processes_for,
    shows_progress,
)
from rbmlm_cli.terminal import bytes_for_terminal

if TYPE_CHECKING:
    from rbmlm.document_scorer import DocumentScorer
    from rbmlm_filtering.selection import Cut

_logger = logging.getLogger("rbmlm")


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "filter", filter_records)
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="left out with --server")
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="several, or those in a folder, are shards (default: standard input)",
    )
    add("--keep", type=_share, metavar="SHARE", help="keep the best: such as 0.25 or 25%%")
    add("--min-perplexity", type=_perplexity, metavar="P", help="drop records below this")
    add("--max-perplexity", type=_perplexity, metavar="P", help="drop records above this")
    add(
        "--add-field", metavar="NAME", help="write each record's perplexity into this field, or a.b"
    )
    add("--against", metavar="GENERAL", help="subtract this model's score (Moore and Lewis)")
    add(
        "-o",
        "--output",
        metavar="FILE_OR_FOLDER",
        help="a file, compressed if it ends in .gz, .bz2, .xz or .zst; or for shards a folder "
        "(default: standard output)",
    )
    add("--plot", metavar="FILE", help="draw the histogram and the cut: .png, .svg or .pdf")
    add("--work-dir", metavar="DIR", help="for 4 bytes a record, and with --keep a pipe's copy")
    add("--server", metavar="HOST:PORT[,...]", help="work over gRPC")
    add_record_flags(parser)
    add_cores(parser)
    add_cache_dir(parser)
    add_connection(parser)
    add = parser.add_argument_group("with parallel text").add_argument
    add("--source", metavar="FILE", help="the other side, line by line")
    add("--source-output", metavar="FILE", help="where its lines go")
    add("--source-model", metavar="MODEL", help="also score that side, and average the scores")
    add("--source-against", metavar="GENERAL", help="like --against, for that side")


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return share
    raise argparse.ArgumentTypeError("must be above 0 and at most 1, such as 0.25 or 25%")


def _perplexity(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("must be a number above 0")


def filter_records(arguments: Arguments) -> None:
    """Keep the lines or documents that a model likes best, in order, or add their perplexities."""
    from rbmlm_filtering.run import filter_shards, one_shard, shards_in
    from rbmlm_filtering.selection import Selection
    from rbmlm_filtering.shards import Filter
    from rbmlm_filtering.summary import Summary

    model, files = arguments.model, arguments.files
    if arguments.server and model:  # the first word is a file, then
        model, files = None, [model, *files]
    files = files or ["-"]
    _check_flags(arguments, files)
    folder, held = _output_folder(arguments, files), arguments.until_exit
    models = model_files(model, arguments.against, arguments.source_model, arguments.source_against)
    outputs = [] if folder else [arguments.output or STANDARD_OUTPUT, arguments.source_output]
    check_outputs(
        arguments, filter(None, [*outputs, arguments.plot]), [*files, arguments.source, *models]
    )
    reader = record_reader(arguments, added_field=arguments.add_field, must_know_header=True)
    scorers = _open_scorers(arguments, model)
    members = [member for each in scorers for member in each.models + each.general]
    processes = processes_for(arguments, members)
    limits = _limits(arguments)
    job = Filter(reader, scorers, models, processes, shows_progress(arguments), bytes_for_terminal)
    if folder:
        shards = held.enter_context(shards_in(folder, files, job, (limits, arguments.keep)))
    else:
        sides = [files[0], *filter(None, [arguments.source])]
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(dir=arguments.work_dir)))
        targets = [arguments.output, arguments.source_output][: len(sides)]
        shards = [one_shard(sides, targets, scratch, twice=bool(arguments.keep))]
    cut = filter_shards(job, shards, limits, arguments.keep)
    measure = "perplexity ratio" if arguments.against or arguments.source_against else "perplexity"
    is_probability = all(each.is_probability for each in scorers)
    selection = Selection([shard.scores for shard in shards])
    summary = Summary(selection, cut, measure if is_probability else None)
    for line in summary.lines():
        _logger.info("%s", line)
    if arguments.plot:
        summary.draw(arguments.plot)


def _needs_perplexity(arguments: Arguments) -> bool:
    wanted = arguments.min_perplexity, arguments.max_perplexity, arguments.add_field
    return any(each is not None for each in wanted)


def _check_flags(arguments: Arguments, files: list[str]) -> None:
    refuse = arguments.parser.error
    if not (arguments.keep or _needs_perplexity(arguments)):
        refuse("give --keep, --min-perplexity, --max-perplexity or --add-field")
    if (arguments.min_perplexity or 0) > (arguments.max_perplexity or math.inf):
        refuse("--min-perplexity is above --max-perplexity")
    if arguments.add_field is not None and "" in arguments.add_field.split("."):
        refuse("--add-field needs a name, or a.b for an inner field")
    if bool(arguments.source) != bool(arguments.source_output):
        refuse("--source and --source-output go together")
    if arguments.source_against and not arguments.source_model:
        refuse("--source-against goes with --source-model")
    if arguments.source_model and not arguments.source:
        refuse("--source-model goes with --source")
    if files[0] == arguments.source == "-":
        refuse("only one of FILE and --source can be standard input")
    if arguments.plot:
        check_plot(arguments.plot)


def _output_folder(arguments: Arguments, files: list[str]) -> Path | None:
    """Return the folder for the outputs, if there are several inputs or `-o` names a folder."""
    name = arguments.output or ""
    is_folder = os.path.isdir(name) or name.endswith(("/", os.sep))
    if not (is_folder or files[1:] or os.path.isdir(files[0])):
        return None
    if not is_folder and (not name or os.path.exists(name) or Path(name).suffix):
        arguments.parser.error("several files give a folder of shards: name it, as in -o kept/")
    if arguments.source:
        arguments.parser.error("--source takes one FILE, and a file as its output")
    return Path(name)


def _open_scorers(arguments: Arguments, model: str | None) -> list["DocumentScorer"]:
    from rbmlm.document_scorer import DocumentScorer

    def scorer(name: str | None, server: str | None, against: str | None) -> DocumentScorer:
        general = open_members(arguments, against, None).scorers if against else None
        return DocumentScorer(open_members(arguments, name, server).scorers, general)

    scorers = [scorer(model, arguments.server, arguments.against)]
    if arguments.source_model:
        scorers.append(scorer(arguments.source_model, None, arguments.source_against))
    if scorers[0].needs_source and not arguments.source:
        raise InputError("the model reads the source: give --source and --source-output")
    for each in scorers if _needs_perplexity(arguments) else ():
        each.check_probabilities()
    return scorers


def _limits(arguments: Arguments) -> "Cut":
    from rbmlm_filtering.selection import Cut

    low, high = arguments.min_perplexity, arguments.max_perplexity
    return Cut(math.log(low) if low else Cut.low, math.log(high) if high else Cut.high)
