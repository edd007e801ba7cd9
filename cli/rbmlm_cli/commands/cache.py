"""`rbmlm cache`."""

from pathlib import Path
from typing import TYPE_CHECKING

from rbmlm.files import default_cache_dir
from rbmlm.kernels.compiler.disk_cache import chosen_kernel_dirs
from rbmlm.permissions import with_user_folders
from rbmlm_cli.arguments import Arguments, Commands, add_cache_dir, add_command, whole_number
from rbmlm_cli.terminal import show

if TYPE_CHECKING:
    from rbmlm.storage.pruning import CacheEntry, OldKernels


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "cache", cache)
    add_cache_dir(parser)
    parser.add_argument(
        "--prune",
        action="store_true",
        help="remove old caches that no process has open, and other versions' old kernels",
    )
    parser.add_argument(
        "--days",
        type=whole_number(0),
        default=7,
        metavar="N",
        help="old means not opened for N days (default: 7)",
    )
    parser.add_argument(
        "--compile", action="store_true", help="compile the server's kernels now, for this CPU"
    )


def cache(arguments: Arguments) -> None:
    """Show the models' caches and other versions' compiled kernels, and prune old ones."""
    if arguments.compile:
        from rbmlm.scoring.warm_up import compile_ahead

        compile_ahead()
    from rbmlm.storage.pruning import list_caches, list_old_kernels

    folder = Path(arguments.cache_dir or default_cache_dir())
    total = 0
    for entry in list_caches(folder):
        total += _show_or_prune(arguments, entry, entry.in_use, entry.model_hash[:16], entry.model)
    chosen = [] if arguments.cache_dir else chosen_kernel_dirs()
    for root in dict.fromkeys([*chosen, *(each / "kernels" for each in with_user_folders(folder))]):
        for kernels in list_old_kernels(root):
            total += _show_or_prune(arguments, kernels, False, "old kernels", str(kernels.path))
    show(f"{total / 1e6:,.1f} MB in {folder}")


def _show_or_prune(
    arguments: Arguments, entry: "CacheEntry | OldKernels", in_use: bool, name: str, about: str
) -> int:
    """Print an entry's line, and return the bytes that it still takes."""
    state, kept = "in use" if in_use else f"idle {entry.idle_days:.0f} days", entry.size
    if arguments.prune and not in_use and entry.idle_days >= arguments.days:
        entry.remove()
        state, kept = "removed", 0
    show(f"{name:<16}  {entry.size / 1e6:9,.1f} MB  {state:<14}{about}")
    return kept
