"""What training fits. Each objective is a subclass of `base.Objective`, named in `registry`."""

from rbmlm.compat.aliases import released_names

__getattr__ = released_names(__name__)
