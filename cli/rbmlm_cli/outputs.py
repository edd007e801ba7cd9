"""Refuse a command's outputs before it writes any of them."""

import os
from collections.abc import Iterable

from rbmlm.errors import InputError
from rbmlm.files import PathLike, check_output
from rbmlm.permissions import derived_from
from rbmlm.storage.ensemble_folder import LIST_NAME, member_paths
from rbmlm_cli.arguments import Arguments

STANDARD_OUTPUT = "/dev/stdout"
_CONNECTION_FILES = ("tls_ca", "tls_client_cert", "tls_client_key", "token_file")


def model_files(*models: str | None) -> list[PathLike]:
    """Return what some models are read from: with an ensemble or a mixture, its members too."""
    from rbmlm.storage.mixture_file import is_mixture, read_mixture

    files: list[PathLike] = []
    for model in filter(None, models):
        if os.path.isdir(model):
            files += [os.path.join(model, LIST_NAME), *member_paths(model).values()]
        else:
            files += [
                model,
                *(each.path for each in (read_mixture(model) if is_mixture(model) else ())),
            ]
    return files


def check_outputs(
    arguments: Arguments, outputs: Iterable[PathLike], inputs: Iterable[PathLike | None]
) -> None:
    """Refuse an output that is an input or another output, or cannot be written.

    Files that the command writes from here on get permissions no wider than these inputs'.
    """
    inputs = list(inputs)
    arguments.until_exit.enter_context(derived_from(*inputs))
    inputs = [*inputs, *(getattr(arguments, name, None) for name in _CONNECTION_FILES)]
    taken = set()
    for path in outputs:
        # Standard output needs checking only if it is redirected to a file, which may be an input.
        if path != STANDARD_OUTPUT or os.path.isfile(path):
            check_output(path, inputs)
        if (target := os.path.realpath(path)) in taken:
            raise InputError(f"{path}: is named twice; write the outputs to different files")
        taken.add(target)
