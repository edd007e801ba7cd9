"""Feature weights, in the form of moses.ini's `[weight]` section."""

import dataclasses
import json
import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

from rbmlm.errors import InputError
from rbmlm.files import PathLike, text_output
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm_rerank.features import UNLABELLED, is_number, parse_features
from rbmlm_rerank.lists.formats import ListFormat
from rbmlm_rerank.metrics.counting import METRICS
from rbmlm_rerank.weights.moses_ini import Section, apply_features, merge_sections

_logger = logging.getLogger("rbmlm")

WEIGHTS_VERSION = 4
_VERSION_MARK = "# rbmlm weights, format "
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*|(?<=[\d.\]])#(?!\S*=\s).*")  # a name may hold a `#`


@dataclass(frozen=True)
class TuningSettings:
    """How a list was read and judged when its weights were tuned.

    Attributes:
        metric: The `Judge`'s metric.
        tokenize: The `Judge`'s tokeniser, or "none".
        lowercase: Whether the `Judge` ignored case.
        subwords: As in `ListFormat`.
        factor: As in `ListFormat`.
        ids: As in `ListFormat`.
        normalize: As in `ListFormat`.

    Raises:
        InputError: If a value is not valid.
    """

    metric: str = "bleu"
    tokenize: str = "none"
    lowercase: bool = False
    subwords: str | None = None
    factor: int | None = None
    ids: str | None = None
    normalize: str | None = None

    def __post_init__(self) -> None:
        kinds = [(self.tokenize, str), (self.lowercase, bool), (self.factor or 0, int)]
        if self.metric not in METRICS or not all(isinstance(*each) for each in kinds):
            raise InputError("the settings are damaged")
        ListFormat(subwords=self.subwords, ids=self.ids, normalize=self.normalize)


@dataclass
class FeatureWeights:
    """The weights of a list's features. To write some by hand, give only `values`.

    Attributes:
        values: Each feature's name, with one weight for each of its values.
        decoder: The weights that produced the list's totals. They reveal any part of a total
            that the list has no column for.
        source: What error messages call these weights, such as their file's name.
        untuned: Features that count in the totals, but that the decoder omits from its lists.
        settings: How the weights were tuned, if `tune` made them.
        other_files: The further weight files that a moses.ini named.
        required: The features that were on every line in tuning. A list must have them.
    """

    values: dict[str, list[float]]
    decoder: dict[str, list[float]] = field(default_factory=dict)
    source: str = "the weights"
    untuned: list[str] = field(default_factory=list)
    settings: TuningSettings | None = None
    other_files: list[Path] = field(default_factory=list)
    required: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: PathLike, encoding: str = "utf-8") -> "FeatureWeights":
        """Read a file from `write`, a whole moses.ini, or cdec's `name value` lines.

        Args:
            path: The file, which may be compressed.
            encoding: The file's encoding.

        Returns:
            The weights.

        Raises:
            InputError: If the file cannot be read, is malformed, has no weights, or is in a
                newer format.
        """
        weights = cls({}, source=source_name(path))
        lines = [line.strip() for line in read_lines(path, encoding)]
        is_ours = any(line.startswith(_VERSION_MARK) for line in lines)
        is_moses = not is_ours and any(line.startswith("[") for line in lines)
        has_our_comments = is_ours or "[feature]" not in lines
        sections: dict[str, Section] = {}
        section = "weight"
        for number, line in enumerate(lines, 1):
            where = f"{weights.source}, line {number}"
            try:
                if line.startswith("#"):
                    weights._read_comment(line if has_our_comments else "")
                elif header := re.match(r"\[([^\]]*)", line):
                    section = header[1].strip()
                elif section == "weight":
                    _add_line(weights.values, _COMMENT.sub("", line), where if is_moses else None)
                elif text := line.partition("#")[0].strip():
                    sections.setdefault(section, []).append((where, text))
            except ValueError as error:
                raise InputError(f"{where}: {error}") from None
        values, weights.other_files = merge_sections(weights.values, sections, Path(path).parent)
        declared, untuned = apply_features(values, sections.get("feature", []))
        weights.values = {name: each for name, each in values.items() if each}
        weights.untuned += untuned
        weights.decoder = weights.decoder or {
            name: each
            for name, each in weights.values.items()
            if name in declared or name.partition("_")[0] in declared
        }
        if not weights.values:
            raise InputError(f"{weights.source}: has no weights; expected lines like `LM0= 0.5`")
        return weights

    def _read_comment(self, comment: str) -> None:
        """Read one of our own fields. They are comments, so that Moses can still read the file."""
        if (mark := re.match(rf"{_VERSION_MARK}(\d+)", comment)) and int(mark[1]) > WEIGHTS_VERSION:
            raise ValueError("the format is newer than this release reads; upgrade rbmlm")
        label, _, text = comment.partition(": ")
        if label == "# decoder":
            _add_line(self.decoder, text)
        elif label == "# untuned":
            self.untuned += text.split()
        elif label == "# required":
            self.required = text.split()
        elif label == "# settings" and text.startswith("{"):
            try:
                self.settings = TuningSettings(**json.loads(text))
            except (TypeError, ValueError):
                raise ValueError("the settings are damaged") from None

    def __str__(self) -> str:
        lines = [f"{_VERSION_MARK}{WEIGHTS_VERSION}", "[weight]", *_lines(self.values)]
        lines += [f"# decoder: {line}" for line in _lines(self.decoder)]
        lines += [f"# untuned: {name}" for name in self.untuned]
        if self.required:
            lines.append("# required: " + " ".join(self.required))
        if self.settings:
            lines.append("# settings: " + json.dumps(dataclasses.asdict(self.settings)))
        return "".join(f"{line}\n" for line in lines)

    def write(self, path: PathLike) -> None:
        """Write the weights atomically, in the form of moses.ini's `[weight]` section.

        Args:
            path: The file. It is compressed if its name ends in .gz, .bz2, .xz or .zst.

        Raises:
            RbmlmError: If the file cannot be written.
        """
        with text_output(path) as file:
            file.write(str(self).encode())


def _lines(weights: dict[str, list[float]]) -> list[str]:
    return [
        f"{name}= " + " ".join(f"{value:.9g}" for value in values)
        for name, values in weights.items()
    ]


def _add_line(weights: dict[str, list[float]], line: str, ini_line: str | None = None) -> None:
    """Add a line's weights. A repeated name is an error, but in a moses.ini the last one counts."""
    name, *rest = line.split() or [""]
    if rest and not name.endswith(":") and "=" not in name and not is_number(name):
        line = " ".join([f"{name}=", *rest[rest[0] == "=" :]])
    elif "=" in name[:-1] and rest and is_number(rest[0]):
        line = line.replace("=", "= ", 1)
    features = parse_features(line)
    values = iter(features.values)
    found = {name: [next(values) for _ in range(size)] for name, size in features.shape}
    found |= {name: [value] for name, value in features.optional.items()}
    for name, numbers in found.items():
        if name in weights and name != UNLABELLED:
            if not ini_line:
                raise ValueError(f"{name} has a weight already")
            _logger.warning("%s: %s stands twice; as in Moses, the last counts", ini_line, name)
            del weights[name]
        weights.setdefault(name, []).extend(numbers)
