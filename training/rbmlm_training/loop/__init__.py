"""Running the epochs: threads, the state of a run, checkpoints and reports."""

from rbmlm.compat.aliases import released_names

__getattr__ = released_names(__name__)
