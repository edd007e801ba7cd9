"""Read weights from a moses.ini as Moses does."""

import collections
import filecmp
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rbmlm.errors import InputError
from rbmlm.text.reader import read_lines
from rbmlm_rerank.features import is_finite, is_sparse

Section = list[tuple[str, str]]  # each line's file and number, for messages, and its text

_OLD_SECTIONS = {"weight-l", "weight-t", "weight-d", "weight-w"}
_TRUE, _FALSE = {"yes", "y", "true", "1"}, {"no", "n", "false", "0"}
_UNLISTED_BY_DEFAULT = {
    "BleuScoreFeature",
    "ConstrainedDecoding",
    "ControlRecombination",
    "MaxSpanFreeNonTermSource",
}


@dataclass
class MosesSettings:
    """What the sections beside `[weight]` do to the weights."""

    values: dict[str, list[float]]  # without the components that Moses leaves out of its lists
    declared: set[str] = field(default_factory=set)  # the names in `[feature]`
    untuned: list[str] = field(default_factory=list)  # features that lists omit, wholly or partly
    files: list[Path] = field(default_factory=list)


def apply_sections(
    values: dict[str, list[float]], sections: dict[str, Section], folder: Path
) -> MosesSettings:
    """Combine the `[weight]` section's values with the other sections of a file in `folder`."""
    for name in sorted(_OLD_SECTIONS & sections.keys()) if not values else ():
        raise InputError(
            f"{sections[name][0][0]}: [{name}] is Moses' old form; convert the file with its "
            "scripts/training/convert-moses-ini-to-v2.perl"
        )
    added = {name: _numbers(*each) for name, each in _weight_runs(sections.get("weight-add", []))}
    settings = MosesSettings(added | values)
    for name, (location, tokens) in _weight_runs(sections.get("weight-overwrite", [])):
        before = dict(enumerate(map(repr, settings.values.get(name, []))))
        kept = [before.get(at, each) if each == "x" else each for at, each in enumerate(tokens)]
        settings.values[name] = _numbers(location, kept)
    for location, name in sections.get("weight-file", [])[:1]:
        settings.files.append(_find(location, name, folder))
        settings.values |= {
            name: weight
            for name, weight in _sparse_weights(settings.files[0]).items()
            if name not in settings.values
        }
    _apply_features(settings, sections.get("feature", []))
    return settings


def _weight_runs(section: Section) -> Iterator[tuple[str, tuple[str, list[str]]]]:
    for location, line in section:
        for name, tokens in re.findall(r"(?<!\S)(\S+)=((?:\s+\S*[^=\s](?!\S))*)", line):
            yield name, (location, tokens.split())


def _numbers(location: str, tokens: list[str]) -> list[float]:
    if not tokens or not all(map(is_finite, tokens)):
        raise InputError(f"{location}: expected a name and its weights")
    return list(map(float, tokens))


def _find(location: str, name: str, folder: Path) -> Path:
    """Find a weight file. Moses looks in its working directory, which is often the ini's folder."""
    found = [path for path in (Path(name), folder / name) if path.is_file()]
    if not found:
        raise InputError(f"{location}: the weight file {name} is neither here nor in {folder}")
    if not filecmp.cmp(found[0], found[-1], shallow=False):
        raise InputError(
            f"{location}: the weight file {name} is both here and in {folder}, and the two differ; "
            "write its full path"
        )
    return found[0]


def _sparse_weights(path: Path) -> dict[str, list[float]]:
    weights = {}
    for number, line in enumerate(read_lines(path), 1):
        if (tokens := line.split()) and not line.startswith("#"):
            weights[tokens[0]] = _numbers(f"{path}, line {number}", tokens[1:2])
    return {name: weight for name, weight in weights.items() if is_sparse(name)}


def _apply_features(settings: MosesSettings, section: Section) -> None:
    unnamed: collections.Counter[str] = collections.Counter()
    for location, line in section:
        kind, *pairs = line.split()
        options = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
        name = options.get("name") or f"{kind}{unnamed[kind]}"
        unnamed[kind] += "name" not in options
        settings.declared.add(name)
        if kind == "UnknownWordPenalty":
            settings.values.setdefault(name, [1.0])
            settings.untuned += [name] * (not name.startswith(kind))  # if it was renamed
        elif not _switch(location, options.get("tuneable", str(kind not in _UNLISTED_BY_DEFAULT))):
            settings.untuned.append(name)
        elif components := options.get("tuneable-components"):
            listed = [_switch(location, each) for each in components.split(",")]
            weights = settings.values.get(name, [1.0] * len(listed))
            if len(weights) != len(listed):
                raise InputError(
                    f"{location}: {name} has {len(listed)} components, but {len(weights)} weights"
                )
            settings.values[name] = [w for w, shown in zip(weights, listed, strict=True) if shown]
            settings.untuned += [name] * (not all(listed))
    settings.values = {name: weights for name, weights in settings.values.items() if weights}


def _switch(location: str, text: str) -> bool:
    if text.lower() not in _TRUE | _FALSE:
        raise InputError(f"{location}: {text[:40]!r} is neither true nor false")
    return text.lower() in _TRUE
