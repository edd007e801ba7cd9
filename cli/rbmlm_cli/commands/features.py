"""`rbmlm features`."""

import argparse
import contextlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rbmlm.files import atomic_write
from rbmlm.text.lines import split_words
from rbmlm.text.reader import read_blocks
from rbmlm_cli.arguments import Arguments, Commands, add_command, add_encoding
from rbmlm_cli.outputs import STANDARD_OUTPUT, check_outputs
from rbmlm_cli.scorers import add_model_and_file, model_and_file, open_rbm
from rbmlm_cli.terminal import escape_controls

if TYPE_CHECKING:
    from rbmlm.arrays import Floats

_BLOCK_BYTES = 1 << 15  # each word becomes H numbers
_MAX_SCALE = 1e38  # within float32


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "features", features)
    add_model_and_file(parser)
    parser.add_argument("--npy", metavar="FILE", help="write one float32 array [words, H] instead")
    parser.add_argument(
        "--scale", type=_scale, default=1.0, metavar="X", help="multiply the features by this"
    )
    add_encoding(parser)


def _scale(text: str) -> float:
    with contextlib.suppress(ValueError):
        if abs(float(text)) <= _MAX_SCALE:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number from {-_MAX_SCALE:g} to {_MAX_SCALE:g}")


def features(arguments: Arguments) -> None:
    """Print the hidden units' activations around each word, as CRFsuite attributes."""
    model, file = model_and_file(arguments)
    scorer = open_rbm(arguments, model)
    check_outputs(arguments, [arguments.npy or STANDARD_OUTPUT], [file, arguments.model])
    blocks, info = read_blocks(file, arguments.encoding, _BLOCK_BYTES), scorer.info
    hidden = scorer.hidden_features_of(b"\n")[0].shape[1]  # a server may refuse
    if arguments.npy:
        parts = (scorer.hidden_features_of(block)[0] * arguments.scale for block in blocks)
        _write_npy(arguments.npy, parts, hidden)
        return
    attributes = "".join(f"\th{unit}:%.5g" for unit in range(hidden)) + "\n"
    on_terminal = sys.stdout.isatty()
    for block in blocks:
        rows = iter(scorer.hidden_features_of(block)[0] * arguments.scale)
        for line in info.text.normalize(block).decode().split("\n")[:-1]:
            for word in split_words(line):
                label = escape_controls(_label(word)) if on_terminal else _label(word)
                sys.stdout.write(label + attributes % tuple(next(rows).tolist()))
            sys.stdout.write("\n")
        sys.stdout.flush()


def _label(word: str) -> str:
    """CRFsuite takes a leading `@` for a declaration, and ends a name at a colon or a NUL."""
    if word.lstrip("\\").startswith("@"):  # also after backslashes, so that labels stay distinct
        word = "\\" + word
    return word.replace("\\", "\\\\").replace(":", "\\:").replace("\0", "\N{SYMBOL FOR NULL}")


def _write_npy(path: str, parts: Iterable["Floats"], width: int) -> None:
    """Stream the rows, and then rewrite the header. numpy pads it, so a longer count fits."""
    from numpy.lib.format import write_array_header_1_0

    header, count = {"descr": "<f4", "fortran_order": False}, 0
    with atomic_write(path) as file:
        if not file.seekable():  # a pipe's header cannot be rewritten, so count the rows first
            parts = list(parts)
        known = sum(map(len, parts)) if isinstance(parts, list) else 0
        write_array_header_1_0(file, header | {"shape": (known, width)})
        for part in parts:
            file.write(part.astype("<f4").tobytes())
            count += len(part)
        if count != known:
            file.seek(0)
            write_array_header_1_0(file, header | {"shape": (count, width)})
