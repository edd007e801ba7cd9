"""Tell a model's URL from a path, and keep its password and its query out of what is shown."""

import re

_SCHEME = r"[a-z][a-z0-9+.-]+"
_URL = re.compile(rf"{_SCHEME}(://|::)", re.IGNORECASE)
# In a message, a URL ends before a blank and any punctuation.
_SECRETS = re.compile(
    rf"\b({_SCHEME}://)((?:[^/?\s]*|[^/\s:]*:(?!\d+/)[^?\s]*)@)?+([^?#\s]*+)(\S*?)(?=[:,;']?(?:\s|$))",
    re.IGNORECASE,
)


def is_url(name: object) -> bool:
    """Say whether a model's name is a URL."""
    return isinstance(name, str) and bool(_URL.match(name))


def pinned_url(url: str, model_hash: str) -> str:
    """Return the URL that accepts only this model."""
    return f"{url.partition('#')[0]}#{model_hash}"


def without_secrets(text: str) -> str:
    """Return a text in which each URL has only its scheme, its host and its path."""
    return _SECRETS.sub(r"\1\3", text) if "://" in text else text


def file_name(name: str) -> str:
    """Return the last part of a path or of a URL."""
    return without_secrets(name).replace("\\", "/").rpartition("/")[2]
