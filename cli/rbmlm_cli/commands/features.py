"""`rbmlm features`."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rbmlm.files import atomic_write, check_output
from rbmlm.text.lines import split_words
from rbmlm.text.reader import read_blocks
from rbmlm_cli.arguments import Arguments, Commands, add_command, add_encoding
from rbmlm_cli.scorers import add_model_and_file, scorer_and_file

if TYPE_CHECKING:
    from rbmlm.arrays import Floats

_BLOCK_BYTES = 1 << 15  # each word becomes H numbers


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "features", features)
    add_model_and_file(parser)
    parser.add_argument("--npy", metavar="FILE", help="write one float32 array [words, H] instead")
    parser.add_argument(
        "--scale", type=float, default=1.0, metavar="X", help="multiply the features by this"
    )
    add_encoding(parser)


def features(arguments: Arguments) -> None:
    """Print the hidden units' activations around each word, as CRFsuite attributes."""
    scorer, file = scorer_and_file(arguments)
    blocks, info = read_blocks(file, arguments.encoding, _BLOCK_BYTES), scorer.info
    if arguments.npy:
        check_output(arguments.npy, [file, arguments.model])
        _write_npy(
            arguments.npy,
            (scorer.hidden_features_of(block)[0] * arguments.scale for block in blocks),
            info.hidden,
        )
        return
    attributes = "".join(f"\th{unit}:%.5g" for unit in range(info.hidden)) + "\n"
    for block in blocks:
        rows = iter(scorer.hidden_features_of(block)[0] * arguments.scale)
        for line in info.text.normalize(block).decode().split("\n")[:-1]:
            for word in split_words(line):
                label = word.replace("\\", "\\\\").replace(":", "\\:")
                sys.stdout.write(label + attributes % tuple(next(rows).tolist()))
            sys.stdout.write("\n")
        sys.stdout.flush()


def _write_npy(path: str, parts: Iterable["Floats"], width: int) -> None:
    """Stream the rows, and then correct the header, which numpy pads so that a count can grow."""
    from numpy.lib.format import write_array_header_1_0

    header, count = {"descr": "<f4", "fortran_order": False}, 0
    with atomic_write(path) as file:
        write_array_header_1_0(file, header | {"shape": (count, width)})
        for part in parts:
            file.write(part.astype("<f4").tobytes())
            count += len(part)
        file.seek(0)
        write_array_header_1_0(file, header | {"shape": (count, width)})
