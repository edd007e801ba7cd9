"""Errors whose message is written for the user."""


class RbmlmError(Exception):
    """The base of every error that rbmlm raises on purpose."""


class InputError(RbmlmError, ValueError):
    """Text, ids or options cannot be used. The message names the cause."""


class LimitError(InputError):
    """Input is beyond a stated limit."""


class ModelError(RbmlmError):
    """A stored file is missing, damaged, of another kind, or from a newer release."""
