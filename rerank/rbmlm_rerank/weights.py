"""Feature weights, in the form of moses.ini's `[weight]` section."""

import re
from dataclasses import dataclass, field

from rbmlm.errors import InputError
from rbmlm.files import PathLike, atomic_write
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm_rerank.features import UNLABELLED, is_number, parse_features

WEIGHTS_VERSION = 1
_VERSION_MARK = "# rbmlm weights, format "
_DECODER_MARK = "# decoder: "


@dataclass
class FeatureWeights:
    """A list of weights for each feature."""

    values: dict[str, list[float]]
    # The weights behind the list's totals, which show what part of a total no column explains.
    decoder: dict[str, list[float]] = field(default_factory=dict)
    source: str = "the weights"

    @classmethod
    def read(cls, path: PathLike, encoding: str = "utf-8") -> "FeatureWeights":
        """Read what `write` writes, a whole moses.ini, or cdec's `name value` lines."""
        weights = cls({}, source=source_name(path))
        section = "[weight]"
        for number, line in enumerate(map(str.strip, read_lines(path, encoding)), 1):
            try:
                if (mark := re.match(rf"{_VERSION_MARK}(\d+)", line)) and int(
                    mark[1]
                ) > WEIGHTS_VERSION:
                    raise ValueError("the format is newer than this release reads; upgrade rbmlm")
                if line.startswith(_DECODER_MARK):
                    _add_line(weights.decoder, line[len(_DECODER_MARK) :])
                elif line.startswith("["):
                    section = line.partition("#")[0].strip()
                elif section == "[weight]" and not line.startswith("#"):
                    _add_line(weights.values, line.partition(" #")[0])
            except ValueError as error:
                raise InputError(f"{weights.source}, line {number}: {error}") from None
        if not weights.values:
            raise InputError(f"{weights.source}: has no weights; expected lines like `LM0= 0.5`")
        return weights

    def __str__(self) -> str:
        lines = [f"{_VERSION_MARK}{WEIGHTS_VERSION}", "[weight]", *_lines(self.values)]
        lines += [_DECODER_MARK + line for line in _lines(self.decoder)]
        return "".join(f"{line}\n" for line in lines)

    def write(self, path: PathLike) -> None:
        """Write the weights atomically."""
        with atomic_write(path) as file:
            file.write(str(self).encode())


def _lines(weights: dict[str, list[float]]) -> list[str]:
    return [
        f"{name}= " + " ".join(f"{value:.9g}" for value in values)
        for name, values in weights.items()
    ]


def _add_line(weights: dict[str, list[float]], line: str) -> None:
    name, *rest = line.split() or [""]
    if rest and not name.endswith(":") and "=" not in name and not is_number(name):
        line = " ".join([f"{name}=", *rest[rest[0] == "=" :]])
    elif "=" in name[:-1] and rest and is_number(rest[0]):
        line = line.replace("=", "= ", 1)
    features = parse_features(line)
    values = iter(features.values)
    found = {name: [next(values) for _ in range(size)] for name, size in features.shape}
    for name, numbers in (
        found | {name: [value] for name, value in features.optional.items()}
    ).items():
        if name in weights and name != UNLABELLED:
            raise ValueError(f"{name} has a weight already")
        weights.setdefault(name, []).extend(numbers)
