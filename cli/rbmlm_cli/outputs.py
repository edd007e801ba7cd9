"""Refuse a command's outputs before it writes any of them."""

import os
from collections.abc import Iterable

from rbmlm.errors import InputError
from rbmlm.files import PathLike, check_output
from rbmlm.permissions import derived_from
from rbmlm_cli.arguments import Arguments

STANDARD_OUTPUT = "/dev/stdout"
_CONNECTION_FILES = ("tls_ca", "tls_client_cert", "tls_client_key", "token_file")


def check_outputs(
    arguments: Arguments, outputs: Iterable[PathLike], inputs: Iterable[PathLike | None]
) -> None:
    """Refuse an output that is an input or another output, or cannot be written.

    What the command writes from here on is as private as these inputs.
    """
    inputs = list(inputs)
    arguments.until_exit.enter_context(derived_from(*inputs))
    inputs = [*inputs, *(getattr(arguments, name, None) for name in _CONNECTION_FILES)]
    taken = set()
    for path in outputs:
        if path != STANDARD_OUTPUT or os.path.isfile(path):  # `>> FILE` would feed a reader of FILE
            check_output(path, inputs)
        if (place := os.path.realpath(path)) in taken:
            raise InputError(f"{path}: is named twice; write the outputs to different files")
        taken.add(place)
