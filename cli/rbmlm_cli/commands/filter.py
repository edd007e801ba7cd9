"""`rbmlm filter`."""

import argparse
import contextlib
import logging
import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rbmlm.document_scorer import AGAINST_WEIGHT, GROUP_MARK, DocumentScorer, files_by_group
from rbmlm.errors import InputError
from rbmlm.plotting import check_plot
from rbmlm_cli.arguments import Arguments, Commands, add_cache_dir, add_command, whole_number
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

_logger = logging.getLogger("rbmlm")


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "filter", filter_records)
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        metavar="MODEL",
        help="with --group-by, a path such as 'models/{}.rbm'; left out with --server",
    )
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="several, or those in a folder, are shards (default: standard input)",
    )
    add(
        "--keep",
        type=_share,
        metavar="SHARE",
        help="keep this share, such as 0.25 or 25%%, with the fewest bits for each new character",
    )
    add("--max-bits", type=_number, metavar="B", help="drop records with more bits than this")
    add("--add-bits", metavar="NAME", help="write each record's bits into this field, or a.b")
    add("--min-perplexity", type=_perplexity, metavar="P", help="drop records below this")
    add("--max-perplexity", type=_perplexity, metavar="P", help="drop records above this")
    add(
        "--add-field", metavar="NAME", help="write each record's perplexity into this field, or a.b"
    )
    add("--against", metavar="MODEL", help="a model of bad or of general text, to be unlike")
    add(
        "--against-weight",
        type=_number,
        default=AGAINST_WEIGHT,
        metavar="W",
        help="the share of that model's bits that is subtracted (default: %(default)s)",
    )
    add(
        "--group-by",
        metavar="FIELD",
        help="a field or column whose value chooses the model; each group has its own cut",
    )
    add(
        "-o",
        "--output",
        metavar="FILE_OR_FOLDER",
        help="a file, compressed if it ends in .gz, .bz2, .xz or .zst; or for shards a folder "
        "(default: standard output)",
    )
    add("--rejected", metavar="FILE_OR_FOLDER", help="like -o, for the records that are dropped")
    add(
        "--show",
        type=whole_number(1),
        metavar="N",
        help="print N of the best and of the worst records, and N from each side of the cut",
    )
    add("--plot", metavar="FILE", help="draw the histogram and the cut: .png, .svg or .pdf")
    add("--work-dir", metavar="DIR", help="for 12 bytes a record, and with --keep a pipe's copy")
    add("--server", metavar="HOST:PORT[,...]", help="work over gRPC")
    add_record_flags(parser)
    add_cores(parser)
    add_cache_dir(parser)
    add_connection(parser)
    add = parser.add_argument_group("with parallel text").add_argument
    add("--source", metavar="FILE", help="the other side, line by line")
    add("--source-output", metavar="FILE", help="where its lines go")
    add("--source-rejected", metavar="FILE", help="like --rejected, for that side")
    add("--source-model", metavar="MODEL", help="also score that side, and average the scores")
    add("--source-against", metavar="MODEL", help="like --against, for that side")


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return share
    raise argparse.ArgumentTypeError("must be above 0 and at most 1, such as 0.25 or 25%")


def _number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if abs(float(text)) < 1e30:
            return float(text)
    raise argparse.ArgumentTypeError("must be a number")


def _perplexity(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("must be a number above 0")


def filter_records(arguments: Arguments) -> None:
    """Keep the lines or documents that a model likes best, in order, or add their scores."""
    from rbmlm_filtering.run import filter_shards, one_shard, shards_in
    from rbmlm_filtering.selection import BITS, LOG_PERPLEXITY, Cut
    from rbmlm_filtering.shards import Filter, Shard
    from rbmlm_filtering.summary import Summary

    model, files = arguments.model, arguments.files
    if arguments.server and model:  # the first word is a file, then
        model, files = None, [model, *files]
    files = files or ["-"]
    _check_flags(arguments, model, files)
    folder, held = _output_folder(arguments, files), arguments.until_exit
    names = model, arguments.against, arguments.source_model, arguments.source_against
    models = model_files(*(path for name in names for path in _by_group(name).values()))
    rejected = list(filter(None, [arguments.rejected, arguments.source_rejected]))
    outputs = [arguments.output or STANDARD_OUTPUT, arguments.source_output, *rejected]
    check_outputs(
        arguments,
        filter(None, [*([] if folder else outputs), arguments.plot]),
        [*files, arguments.source, *models],
    )
    given = {BITS: arguments.add_bits, LOG_PERPLEXITY: arguments.add_field}
    added = {measure: name for measure, name in given.items() if name is not None}
    reader = record_reader(arguments, added_fields=tuple(added.values()), must_know_header=True)
    scorers = _open_scorers(arguments, model)
    processes = processes_for(arguments, [one for each in scorers for one in each.scorers])
    job = Filter(
        reader,
        scorers,
        arguments.group_by,
        tuple(added),
        models,
        processes,
        shows_progress(arguments),
        bytes_for_terminal,
    )
    is_in_bits = job.gives_probabilities and (arguments.keep or _asks_for_bits(arguments))
    measures = [BITS] * bool(is_in_bits)
    measures += [LOG_PERPLEXITY] * (_asks_for_perplexity(arguments) or not is_in_bits)
    low, high = arguments.min_perplexity, arguments.max_perplexity
    limits = Cut(
        measures[0],
        math.inf if arguments.max_bits is None else arguments.max_bits,
        (math.log(low) if low else -math.inf, math.log(high or math.inf)),
    )
    if folder:
        other = Path(arguments.rejected) if rejected else None
        shards = held.enter_context(shards_in(folder, other, files, job, (limits, arguments.keep)))
    else:
        sides = [files[0], *filter(None, [arguments.source])]
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(dir=arguments.work_dir)))
        targets = [arguments.output, arguments.source_output][: len(sides)]
        shard = Shard(sides, targets, scratch / "scores", rejected)
        shards = [one_shard(shard, twice=bool(arguments.keep or arguments.show))]
    summary = Summary(job, shards, filter_shards(job, shards, limits, arguments.keep))
    for line in summary.lines(measures, arguments.show or 0):
        _logger.info("%s", line)
    if arguments.plot:
        summary.draw(arguments.plot)


def _asks_for_bits(arguments: Arguments) -> bool:
    return (arguments.max_bits, arguments.add_bits) != (None, None)


def _asks_for_perplexity(arguments: Arguments) -> bool:
    wanted = arguments.min_perplexity, arguments.max_perplexity, arguments.add_field
    return any(each is not None for each in wanted)


def _check_flags(arguments: Arguments, model: str | None, files: list[str]) -> None:
    refuse = arguments.parser.error
    if not (arguments.keep or _asks_for_bits(arguments) or _asks_for_perplexity(arguments)):
        refuse("give --keep, --max-bits, --add-bits, a limit on perplexity, or --add-field")
    if (arguments.group_by is not None) != (GROUP_MARK in (model or "")):
        refuse("--group-by goes with a MODEL such as 'models/{}.rbm', where {} is each value")
    if (arguments.min_perplexity or 0) > (arguments.max_perplexity or math.inf):
        refuse("--min-perplexity is above --max-perplexity")
    added = sorted(f"{x}." for x in (arguments.add_bits, arguments.add_field) if x is not None)
    if any("" in name.split(".")[:-1] for name in added):
        refuse("--add-bits and --add-field need a name, or a.b for an inner field")
    if added[1:] and added[1].startswith(added[0]):
        refuse("--add-bits and --add-field need different fields")
    if arguments.source_rejected and not (arguments.source and arguments.rejected):
        refuse("--source-rejected goes with --source and --rejected")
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
    name, rejected, refuse = arguments.output or "", arguments.rejected, arguments.parser.error
    if not (_names_a_folder(name) or files[1:] or os.path.isdir(files[0])):
        if rejected and _names_a_folder(rejected):
            refuse("--rejected takes a folder only if -o does")
        return None
    for each, example in (name, "-o kept/"), (rejected, "--rejected dropped/"):
        is_file = each is not None and (not each or os.path.exists(each) or Path(each).suffix)
        if is_file and not _names_a_folder(each):
            refuse(f"several files give a folder of shards: name it, as in {example}")
    if rejected:
        first, second = sorted(Path(each).resolve() for each in (name, rejected))
        if second.is_relative_to(first):
            refuse("-o and --rejected need separate folders, with neither inside the other")
    if arguments.source:
        refuse("--source takes one FILE, and a file as its output")
    return Path(name)


def _names_a_folder(name: str) -> bool:
    return os.path.isdir(name) or name.endswith(("/", os.sep))


def _by_group(name: str | None) -> Mapping[Any, str | None]:
    """Return each group's model; or under None, the one for all."""
    return files_by_group(name) if name and GROUP_MARK in name else {None: name}


def _open_scorers(arguments: Arguments, model: str | None) -> list[DocumentScorer]:
    def opened(name: str | None, server: str | None = None) -> Any:
        paths = _by_group(name).items()
        models = {group: open_members(arguments, path, server).scorers for group, path in paths}
        return models.get(None, models)

    def scorer(name: str | None, server: str | None, against: str | None) -> DocumentScorer:
        general, weight = opened(against) if against else None, arguments.against_weight
        return DocumentScorer(opened(name, server), general, against_weight=weight)

    scorers = [scorer(model, arguments.server, arguments.against)]
    if arguments.source_model:
        scorers.append(scorer(arguments.source_model, None, arguments.source_against))
    if scorers[0].needs_source and not arguments.source:
        raise InputError("the model reads the source: give --source and --source-output")
    for each in scorers if _asks_for_bits(arguments) or _asks_for_perplexity(arguments) else ():
        each.check_probabilities()
    return scorers
