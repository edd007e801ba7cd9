"""`rbmlm quantize`."""

import stat
import sys
from pathlib import Path

import rbmlm
from rbmlm.errors import InputError
from rbmlm.files import atomic_write, is_stream
from rbmlm.storage.ensemble_folder import LIST_NAME, member_path, member_paths, write_members
from rbmlm_cli.arguments import Arguments, Commands, add_command
from rbmlm_cli.outputs import check_outputs
from rbmlm_cli.terminal import escape_controls


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "quantize", quantize)
    parser.add_argument("model", metavar="MODEL", help="a model, or an ensemble's folder")
    parser.add_argument(
        "-o", "--output", required=True, metavar="SMALL", help="the file or folder to write"
    )
    parser.add_argument(
        "--bits", type=int, choices=(8, 16), default=8, help="for each weight (default: 8)"
    )
    parser.add_argument(
        "--keep-direct",
        action="store_true",
        help="keep all hashed n-gram weights; 8 bits otherwise halve a large model's table",
    )


def quantize(arguments: Arguments) -> None:
    """Write a smaller and faster copy of a model, and report its size and its error."""
    from rbmlm.storage.downloads import local_copy
    from rbmlm.storage.model_file import MODEL_FILE, read_info

    model, output = Path(arguments.model), Path(arguments.output)
    if not model.is_dir():
        check_outputs(arguments, [output], [model])
        _quantize_file(arguments, Path(local_copy(arguments.model, MODEL_FILE)), output)
        return
    members = member_paths(model)
    if output.exists() and not output.is_dir():
        raise InputError(f"{output}: is a file; an ensemble needs a folder")
    for path in members.values():  # before an older ensemble in `output` is touched
        if (bits := read_info(path).bits) != 32:
            raise InputError(f"{path}: has {bits} bits already; quantise the trained ensemble")
    output.mkdir(stat.S_IMODE(model.stat().st_mode) | stat.S_IRWXU, exist_ok=True)
    outputs = [*(member_path(output, name) for name in members), output / LIST_NAME]
    check_outputs(arguments, outputs, [*members.values(), model / LIST_NAME])
    if (output / LIST_NAME).exists():
        # An interrupted run must not leave a usable mix of old and new members. So empty their
        # list; deleting it would lose its permissions.
        with atomic_write(output / LIST_NAME):
            pass
    for name, path in members.items():
        _quantize_file(arguments, path, member_path(output, name))
    write_members(output, members)


def _quantize_file(arguments: Arguments, path: Path, output: Path) -> None:
    import numpy as np

    from rbmlm.precision import Saturating
    from rbmlm.quantizing.calibration import Calibration

    model = rbmlm.read_model(path)
    try:
        small = rbmlm.quantize(model, arguments.bits, keep_direct=arguments.keep_direct)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    rbmlm.write_model(small, output)
    errors = Calibration(model).sentence_errors(small)
    sizes = (
        "written" if is_stream(each) else f"{each.stat().st_size / 1e6:,.1f} MB"
        for each in (output, path)
    )
    report = [
        f"{output}: {', from '.join(sizes)}",
        f"  error of a score: {np.sqrt(np.mean(errors**2)):.2g} rms, {np.abs(errors).max():.2g} "
        f"at most, on {len(errors):,} sentences of 20 random words",
    ]
    if arguments.bits == 8 and not isinstance(small.precision, Saturating):
        report.append(
            "  each hidden unit has its own scale, since the fastest form would err too much"
        )
    if len(small.direct) < len(model.direct):
        report.append(
            "  the hashed n-gram weights were halved, which costs more on real text: compare "
            "with `rbmlm eval`, or use --keep-direct"
        )
    print(escape_controls("\n".join(report)), file=sys.stderr if is_stream(output) else sys.stdout)
