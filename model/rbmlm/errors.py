"""Errors whose message is written for the user."""

from rbmlm.urls import without_secrets


class RbmlmError(Exception):
    """The base of every error that rbmlm raises on purpose."""

    def __init__(self, *parts: object) -> None:
        # Many messages start with a model's name, which may be a URL with a token.
        super().__init__(*(without_secrets(x) if isinstance(x, str) else x for x in parts))


class InputError(RbmlmError, ValueError):
    """Text, ids or options cannot be used. The message names the cause."""


class LimitError(InputError):
    """Input is beyond a stated limit."""


class ModelError(RbmlmError):
    """A stored file is missing, damaged, of another kind, or from a newer release."""
