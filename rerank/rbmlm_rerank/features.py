"""Parse a field of features, however it is labelled."""

import re
from typing import NamedTuple

from rbmlm.errors import InputError

UNLABELLED = "Features0"
_WORD_SCORES = re.compile(r"(?<!\S)WordScores=\S*+(?:\s++[^\s=:]++(?!\S))*")  # Marian's


class Features(NamedTuple):
    """One line's features."""

    shape: tuple[tuple[str, int], ...]  # the name and size of each that every line must have
    values: list[float]  # the values of the features in `shape`, end to end
    optional: dict[str, float]  # sparse and `name=value` features, which are 0 where left out


def is_number(text: str | bytes) -> bool:
    """Say whether `float` takes the text."""
    try:
        float(text)
    except ValueError:
        return False
    return True


def is_finite(text: str | bytes) -> bool:
    """Say whether the text is a number so small that sums and products stay finite."""
    return is_number(text) and abs(float(text)) < 1e100


def check_name(name: str, error: type[ValueError] = InputError) -> None:
    """Refuse a name for a new feature that a list could not hold."""
    if is_sparse(name) or name == "WordScores" or not re.fullmatch(r"[A-Za-z][\w.-]*", name):
        raise error(f"{name!r} cannot name a feature: use letters and digits")


def is_sparse(name: str) -> bool:
    """Say whether a name is a sparse feature's. As in Moses, those hold an underscore."""
    return "_" in name


def parse_features(field: str) -> Features:
    """Read `name= 1 2`, `name: 1 2`, `name=1` or bare numbers. Raises ValueError."""
    groups: dict[str, list[float]] = {}
    optional: dict[str, float] = {}
    current = None
    if "WordScores=" in field:
        field = _WORD_SCORES.sub("", field)
    for token in field.split():
        if token[-1] in "=:":
            if (name := token[:-1]) in groups and token[-1] == "=":
                raise ValueError(f"the feature {name} stands twice")
            current = groups.setdefault(name, [])  # old Moses repeats `lm:` and `tm:`
        elif "=" in token:
            name, _, value = token.rpartition("=")
            optional[name], current = _number(value), None
        else:
            if current is None:
                current = groups.setdefault(UNLABELLED, [])
            current.append(_number(token))
    shape, values = [], []
    for name, numbers in groups.items():
        if not numbers:
            raise ValueError(f"the feature {name} has no value")
        if len(numbers) == 1 and is_sparse(name):
            optional[name] = numbers[0]
        else:
            shape.append((name, len(numbers)))
            values += numbers
    return Features(tuple(shape), values, optional)


def _number(token: str) -> float:
    try:
        if abs(value := float(token)) < 1e100:
            return value
    except ValueError:
        pass
    raise ValueError(f"{token[:40]!r} is neither a label nor a finite number")
