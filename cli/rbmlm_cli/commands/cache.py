"""`rbmlm cache`."""

from pathlib import Path

from rbmlm.files import default_cache_dir
from rbmlm.text.lines import printable
from rbmlm.upkeep import list_caches
from rbmlm_cli.arguments import Arguments, Commands, add_cache_dir, add_command, whole_number


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "cache", cache)
    add_cache_dir(parser)
    parser.add_argument(
        "--prune", action="store_true", help="remove the old caches that no process has open"
    )
    parser.add_argument(
        "--days",
        type=whole_number(0),
        default=7,
        metavar="N",
        help="old means not opened for so long (default: 7)",
    )
    parser.add_argument(
        "--compile", action="store_true", help="compile the server's kernels now, for this CPU"
    )


def cache(arguments: Arguments) -> None:
    """Show the models' caches, and prune old ones."""
    if arguments.compile:
        from rbmlm.warmup import compile_ahead

        compile_ahead()
    folder = Path(arguments.cache_dir or default_cache_dir())
    total = 0
    for entry in list_caches(folder):
        state = "in use" if entry.in_use else f"idle {entry.idle_days:.0f} days"
        if arguments.prune and not entry.in_use and entry.idle_days >= arguments.days:
            entry.remove()
            state = "removed"
        else:
            total += entry.size
        size = f"{entry.size / 1e6:9,.1f} MB"
        print(f"{entry.model_hash[:16]}  {size}  {state:<14}{printable(entry.model)}")
    print(f"{total / 1e6:,.1f} MB in {folder}")
