"""Read weights from a moses.ini as Moses does."""

import collections
import filecmp
import re
from collections.abc import Iterator
from pathlib import Path

from rbmlm.errors import InputError
from rbmlm.text.reader import read_lines
from rbmlm_rerank.features import is_finite, is_sparse

Section = list[tuple[str, str]]  # each line's file and number, for messages, and its text
Weights = dict[str, list[float]]

_OLD_SECTIONS = {"weight-l", "weight-t", "weight-d", "weight-w"}
_TRUE, _FALSE = {"yes", "y", "true", "1"}, {"no", "n", "false", "0"}
_UNLISTED_BY_DEFAULT = {
    "BleuScoreFeature",
    "ConstrainedDecoding",
    "ControlRecombination",
    "MaxSpanFreeNonTermSource",
}


def merge_sections(
    values: Weights, sections: dict[str, Section], folder: Path
) -> tuple[Weights, list[Path]]:
    """Return `[weight]`'s values with those of the other sections, and the files that they name."""
    for name in sorted(_OLD_SECTIONS & sections.keys()) if not values else ():
        raise InputError(
            f"{sections[name][0][0]}: [{name}] is Moses' old form; convert the file with its "
            "scripts/training/convert-moses-ini-to-v2.perl"
        )
    added = {name: _numbers(*each) for name, each in _weight_runs(sections.get("weight-add", []))}
    values = added | values
    for name, (location, tokens) in _weight_runs(sections.get("weight-overwrite", [])):
        before = dict(enumerate(map(repr, values.get(name, []))))
        kept = [before.get(at, each) if each == "x" else each for at, each in enumerate(tokens)]
        values[name] = _numbers(location, kept)
    files = [_find(*line, folder) for line in sections.get("weight-file", [])[:1]]
    for path in files:
        values |= {name: each for name, each in _sparse_weights(path).items() if name not in values}
    return values, files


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


def _sparse_weights(path: Path) -> Weights:
    weights = {}
    for number, line in enumerate(read_lines(path), 1):
        if (tokens := line.split()) and not line.startswith("#"):
            weights[tokens[0]] = _numbers(f"{path}, line {number}", tokens[1:2])
    return {name: weight for name, weight in weights.items() if is_sparse(name)}


def apply_features(values: Weights, section: Section) -> tuple[set[str], list[str]]:
    """Apply `[feature]` to `values`, which lose the components that Moses' lists leave out.

    Returns:
        The names in `[feature]`, and those of them that lists omit, wholly or partly.
    """
    declared, untuned = set(), []
    unnamed: collections.Counter[str] = collections.Counter()
    for location, line in section:
        kind, *pairs = line.split()
        options = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
        name = options.get("name") or f"{kind}{unnamed[kind]}"
        unnamed[kind] += "name" not in options
        declared.add(name)
        if kind == "UnknownWordPenalty":
            values.setdefault(name, [1.0])
            untuned += [name] * (not name.startswith(kind))  # if it was renamed
        elif not _switch(location, options.get("tuneable", str(kind not in _UNLISTED_BY_DEFAULT))):
            untuned.append(name)
        elif components := options.get("tuneable-components"):
            listed = [_switch(location, each) for each in components.split(",")]
            weights = values.get(name, [1.0] * len(listed))
            if len(weights) != len(listed):
                raise InputError(
                    f"{location}: {name} has {len(listed)} components, but {len(weights)} weights"
                )
            values[name] = [w for w, shown in zip(weights, listed, strict=True) if shown]
            untuned += [name] * (not all(listed))
    return declared, untuned


def _switch(location: str, text: str) -> bool:
    if text.lower() not in _TRUE | _FALSE:
        raise InputError(f"{location}: {text[:40]!r} is neither true nor false")
    return text.lower() in _TRUE
