"""`rbmlm filter`."""

import argparse
import codecs
import contextlib
import functools
import itertools
import logging
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING

import rbmlm
from rbmlm.errors import InputError
from rbmlm.files import text_output
from rbmlm.text.lines import join_lines
from rbmlm.text.reader import open_text
from rbmlm.text.records import json_text
from rbmlm.text.streams import source_name
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    add_command,
    add_encoding,
    add_output,
    whole_number,
)
from rbmlm_cli.outputs import STANDARD_OUTPUT, check_outputs
from rbmlm_cli.scorers import (
    add_cores,
    add_model_and_file,
    model_and_file,
    open_members,
    processes_for,
    shows_progress,
)
from rbmlm_cli.terminal import for_terminal

if TYPE_CHECKING:
    from rbmlm.arrays import Doubles

_logger = logging.getLogger("rbmlm")

_BATCH_LINES = 2000


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "filter", filter_lines)
    add_model_and_file(parser)
    add = parser.add_argument
    add("--keep", type=_share, required=True, metavar="SHARE", help="such as 0.25 or 25%%")
    add("--against", metavar="GENERAL", help="subtract this model's score (Moore and Lewis)")
    add_output(parser)
    within = parser.add_mutually_exclusive_group().add_argument
    within("--field", metavar="NAME", help="the lines are JSON objects; score this field, or a.b")
    within("--column", type=whole_number(1), metavar="N", help="score what `cut -f N` would give")
    add("--work-dir", metavar="DIR", help="for temporary files: 4 bytes a line, and a pipe's copy")
    add_encoding(parser)
    add_cores(parser)
    add = parser.add_argument_group("with parallel text").add_argument
    add("--source", metavar="FILE", help="the other side, line by line")
    add("--source-output", metavar="FILE", help="where its lines go")
    add("--source-model", metavar="MODEL", help="also score that side, and add the two scores")
    add("--source-against", metavar="GENERAL", help="like --against, for that side")


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return share
    raise argparse.ArgumentTypeError("must be above 0 and at most 1, such as 0.25 or 25%")


class _Side:
    """One input, which is read once to be scored and once to be copied."""

    def __init__(self, path: str, arguments: Arguments, held: contextlib.ExitStack) -> None:
        self.path, self._arguments = path, arguments
        self._mark, self._encoding, self._blocks = open_text(
            path,
            arguments.encoding,
            progress=shows_progress(arguments) and path != arguments.source,
        )
        is_pipe = path == "-" or not os.path.isfile(path)
        self._copy = held.enter_context(_scratch(arguments)) if is_pipe else None

    def lines(self) -> Iterator[bytes]:
        """Yield the lines, and keep a copy if they come from a pipe."""
        for block in self._blocks:
            if self._copy:
                self._copy.write(block)
            yield from block.split(b"\n")[:-1]

    def write(self, kept: Iterable[bool], output: IO[bytes]) -> None:
        """Copy the lines that are kept, in the input's own encoding."""
        if self._copy:
            self._copy.seek(0)
        blocks = self._copy or open_text(self.path, self._arguments.encoding)[2]
        lines = (line for block in blocks for line in block.split(b"\n")[:-1])
        encoder, is_terminal = codecs.getincrementalencoder(self._encoding)(), output.isatty()
        output.write(self._mark)
        for line in itertools.compress(lines, kept):
            text = f"{line.decode()}\n"
            output.write(encoder.encode(for_terminal(text) if is_terminal else text))


def _scratch(arguments: Arguments) -> IO[bytes]:
    return tempfile.TemporaryFile(dir=arguments.work_dir)


def _text_of(field: str | None, column: int | None, path: str, number: int, line: bytes) -> str:
    """Return the part of a line that is scored."""
    text, location = line.decode(), f"{source_name(path)}, line {number}"
    if not text.strip():
        return ""
    if column:
        if len(columns := text.split("\t")) < column:
            raise InputError(f"{location}: has no column {column}")
        return str(columns[column - 1])
    if field is None:
        return text
    if (value := json_text(text, field, location)) is None:
        raise InputError(f"{location}: has no field {field} that holds text")
    return value


class _Measure:
    """One side's score: a model's score per word, minus that of any general model."""

    def __init__(
        self, arguments: Arguments, model: str | None, server: str | None, against: str | None
    ) -> None:
        self.models = list(open_members(arguments, model, server).values())
        self._general = list(open_members(arguments, against, None).values()) if against else []
        if against and _kinds(self.models) != _kinds(self._general):
            raise InputError(
                f"{against}: its scores cannot be subtracted from the other model's; train the "
                "two with the same --objective and --units"
            )
        self.needs_source = any(each.info.source for each in self.models + self._general)

    def of(self, texts: list[str], sources: list[str]) -> "Doubles":
        """Score some lines. Unless `needs_source`, `sources` only has to be as long."""
        import numpy as np

        from rbmlm.analysis.selection import per_word

        lines, given = join_lines(texts), rbmlm.Sources(sources)
        each = [one.score_translations(lines, given) for one in self.models + self._general]
        totals, count = np.array([scores.totals for scores in each]), len(self.models)
        difference = totals[:count].sum(axis=0) - totals[count:].sum(axis=0)
        return per_word(each[0]._replace(totals=difference / count))


def _score_batch(
    field: str | None,
    column: int | None,
    paths: list[str],
    measures: list[_Measure],
    rows: list[tuple[int, tuple[bytes, ...]]],
) -> "Doubles":
    texts = [
        [_text_of(field, column, path, number, row[at]) for number, row in rows]
        for at, path in enumerate(paths)
    ]
    scores = measures[0].of(texts[0], texts[-1])
    return scores + measures[1].of(texts[1], texts[0]) if measures[1:] else scores


def _kinds(models: list["rbmlm.Scorer"]) -> list[tuple[bool, str]]:
    return [(each.info.is_probability, each.info.text.units) for each in models]


def _batches(sides: list[_Side]) -> Iterator[list[tuple[int, tuple[bytes, ...]]]]:
    """Yield the sides' lines together, numbered. Either may have more blank lines at its end."""
    from rbmlm.api.source_files import unmatched_line

    rows, lengths = itertools.zip_longest(*(side.lines() for side in sides)), [0] * len(sides)
    while batch := list(itertools.islice(rows, _BATCH_LINES)):
        first = lengths[0] + 1
        for row in batch:
            lengths = [
                length + (line is not None) for length, line in zip(lengths, row, strict=True)
            ]
            if None in row and row[1 - (ended := row.index(None))].strip():
                raise unmatched_line(sides[1 - ended].path, sides[ended].path, lengths[ended])
        if whole := [row for row in batch if None not in row]:
            yield list(enumerate(whole, first))


def _check(arguments: Arguments, model: str | None, file: str) -> None:
    refuse = arguments.parser.error
    if bool(arguments.source) != bool(arguments.source_output):
        refuse("--source and --source-output go together")
    if arguments.source_against and not arguments.source_model:
        refuse("--source-against goes with --source-model")
    if arguments.source_model and not arguments.source:
        refuse("--source-model goes with --source")
    if file == arguments.source == "-":
        refuse("only one of FILE and --source can be standard input")
    models = model, arguments.against, arguments.source_model, arguments.source_against
    outputs = filter(None, (arguments.output or STANDARD_OUTPUT, arguments.source_output))
    check_outputs(arguments, outputs, [file, arguments.source, *models])


def filter_lines(arguments: Arguments) -> None:
    """Keep the share of a corpus that a model scores highest, in its original order."""
    from rbmlm.analysis.selection import Selection
    from rbmlm.api.workers import map_on_cores

    model, file = model_and_file(arguments)
    _check(arguments, model, file)
    measures = [_Measure(arguments, model, arguments.server, arguments.against)]
    if arguments.source_model:
        measures += [_Measure(arguments, arguments.source_model, None, arguments.source_against)]
    if measures[0].needs_source and not arguments.source:
        raise InputError("the model reads the source: give --source and --source-output")
    with contextlib.ExitStack() as held:
        sides = [_Side(path, arguments, held) for path in filter(None, (file, arguments.source))]
        selection = Selection(held.enter_context(_scratch(arguments)))
        paths = [side.path for side in sides]
        job = functools.partial(_score_batch, arguments.field, arguments.column, paths, measures)
        processes = processes_for(arguments, measures[0].models)
        for scores in map_on_cores(job, _batches(sides), processes):
            selection.add(scores)
        total = selection.lines_with_words
        count = min(total, max(1, round(arguments.keep * total)))
        # Both outputs are renamed to their final names only once both are complete.
        for side, path in zip(sides, (arguments.output, arguments.source_output), strict=False):
            output = held.enter_context(text_output(path)) if path else sys.stdout.buffer
            side.write((flag for run in selection.best(count) for flag in run.tolist()), output)
    _logger.info("kept %s of %s lines", f"{count:,}", f"{total:,}")
