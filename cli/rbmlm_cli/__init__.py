"""The `rbmlm` command: thin subcommands over the other packages."""
