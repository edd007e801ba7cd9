"""Each module adds its subcommands with `register`, and imports heavy code only to run them."""
