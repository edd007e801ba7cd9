"""Errors whose message is written for the user."""


class RbmlmError(Exception):
    """The base of every error that rbmlm raises on purpose."""


class InputError(RbmlmError, ValueError):
    """Text, ids or options that cannot be used."""


class LimitError(InputError):
    """Input beyond a stated limit."""


class ModelError(RbmlmError):
    """A stored file that is missing, damaged, foreign or from a newer release."""
