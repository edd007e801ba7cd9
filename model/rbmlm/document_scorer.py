"""From texts to their bits for each new character, and their perplexities."""

import glob
import itertools
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rbmlm.api.documents import NO_PERPLEXITY, DocumentScores, as_perplexities
from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import NEEDS_SOURCE
from rbmlm.arrays import Doubles
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.lines import listed, printable, take
from rbmlm.text.reader import BLOCK_BYTES
from rbmlm.urls import is_url

Models: TypeAlias = Scorer | PathLike | Sequence[Scorer]  # a sequence is an ensemble
GroupModels: TypeAlias = Models | Mapping[str, Models]
Texts: TypeAlias = Iterable[str | None]
GROUP_MARK = "{}"
AGAINST_WEIGHT = 0.5  # at 1, junk that both models find unlikely would rank among good text
_MAX_GENERAL_LOSS = math.log(1000)
_WORD = re.compile(r"[^\W\d_]+")
_COPIED_SHARE = 0.75  # of the words of an untranslated pair, which stand on both sides


class Measures(NamedTuple):
    """Two measures of each document. Lower is better, and NaN stands for no text.

    Attributes:
        bits: The bits for each new character.
        log_perplexities: The natural logarithms of the perplexities.
    """

    bits: Doubles
    log_perplexities: Doubles


class DocumentScorer:
    """Measures documents as `rbmlm filter` does. It is thread-safe, and pickles.

    Each line with words is a sentence. docs/filtering.md defines the measures.

    Args:
        model: A model's file or URL; or a `Scorer`, such as a `Client`. To give each group of
            documents its own, pass a dict of those, or a path with `{}` for the group's name.
        against: A model of general or of bad text, or one for each group. Documents that it
            likes score worse.
        against_weight: The share of that model's bits for each character that is subtracted.

    Attributes:
        groups: The names of the groups that have a model. It is empty if one model is for all.

    Raises:
        ModelError: If a model cannot be opened.
        InputError: If the two models' scores cannot be compared.
    """

    def __init__(
        self,
        model: GroupModels,
        against: GroupModels | None = None,
        *,
        against_weight: float = AGAINST_WEIGHT,
    ) -> None:
        models, general = _by_group(model), _by_group(against)
        self.groups = list(models) if isinstance(models, Mapping) else []
        if isinstance(general, Mapping):
            if not self.groups:
                raise InputError("a model to score against for each group needs a main one too")
            if lacking := [name for name in self.groups if name not in general]:
                raise InputError(f"there is no model to score against for: {listed(lacking)}")
            others = [_opened(general[name]) for name in self.groups]
        else:
            others = [_opened(general or [])] * max(1, len(self.groups))
        own = map(_opened, models.values() if isinstance(models, Mapping) else [models or []])
        self._judges = [_Judge(*pair, against_weight) for pair in zip(own, others, strict=True)]
        self._numbers = {name: number for number, name in enumerate(self.groups)}
        self.scorers = [each for judge in self._judges for each in judge.models + judge.general]
        infos = [each.info for each in self.scorers]
        self.hashes = [*self.groups, *(info.hash for info in infos), against_weight]
        self.is_against = against is not None
        self.needs_source = any(info.source for info in infos)
        self.is_probability = all(info.is_probability for info in infos)

    def bits(
        self, texts: Texts, sources: Texts | None = None, *, groups: Texts | None = None
    ) -> Doubles:
        """Give any number of documents their bits for each new character. Rank them by this.

        Args:
            texts: The documents.
            sources: What each translates, for a model that reads the source. Each side is then one
                sentence. A pair with an empty source, or one that is a copy, counts as no text.
            groups: The group of each, if groups have their own models.

        Returns:
            Each document's bits; lower is better. It is NaN for one with no text.

        Raises:
            InputError: If the model gives no probabilities, or needs sources and has none; or if
                a group has no model.
        """
        self.check_probabilities()
        return self.measure(texts, sources, groups=groups).bits

    def perplexities(
        self, texts: Texts, sources: Texts | None = None, *, groups: Texts | None = None
    ) -> Doubles:
        """Like `bits`, but give perplexities; or with `against`, ratios of two perplexities.

        Args:
            texts: The documents.
            sources: What each translates, for a model that reads the source.
            groups: The group of each, if groups have their own models.

        Returns:
            Each document's perplexity; lower is better. It is NaN for one with no text.
        """
        self.check_probabilities()
        return as_perplexities(self.measure(texts, sources, groups=groups).log_perplexities)

    def check_probabilities(self) -> None:
        """Raise InputError unless the scores are log probabilities."""
        if not self.is_probability:
            raise InputError(NO_PERPLEXITY)

    def measure(
        self, texts: Texts, sources: Texts | None = None, *, groups: Texts | None = None
    ) -> Measures:
        """Give both measures for the work of one. It also takes a sentence model.

        Args:
            texts: The documents.
            sources: What each translates, for a model that reads the source.
            groups: The group of each, if groups have their own models.

        Returns:
            The measures. For a sentence model, `log_perplexities` is minus the score of a unit.
        """
        if isinstance(texts, str):
            raise TypeError("expected a list of documents")
        if self.needs_source and sources is None:
            raise InputError(NEEDS_SOURCE)
        if bool(self.groups) != (groups is not None):
            raise InputError(
                f"groups go with a model for each group: a dict, or a path with {GROUP_MARK} in it"
            )
        parts, given, names = [np.empty((2, 0))], _texts(sources), _texts(groups)
        remaining = _texts(texts)
        while batch := take(remaining, BLOCK_BYTES, lambda text: len(text) + 1):
            parts.append(self._measure_batch(batch, given, names))
        if (self.needs_source and list(given)) or (self.groups and list(names)):
            raise InputError("there are more sources or groups than documents")
        return Measures(*np.hstack(parts))

    def _measure_batch(
        self, texts: list[str], sources: Iterator[str], groups: Iterator[str]
    ) -> Doubles:
        given = _next_for(texts, sources) if self.needs_source else None
        if given:
            texts = list(map(_if_translated, texts, given))
        if not self.groups:
            return self._judges[0].measure(texts, given)
        numbers = np.array(list(map(self.group_number, texts, _next_for(texts, groups))))
        measures = np.empty((2, len(texts)))
        for number in np.unique(numbers):
            members = np.flatnonzero(numbers == number).tolist()
            own = [texts[at] for at in members], given and [given[at] for at in members]
            measures[:, members] = self._judges[number].measure(*own)
        return measures

    def group_number(self, text: str, group: str) -> int:
        """Find a document's group.

        Args:
            text: The document. If it is blank, it needs no model.
            group: Its group's name.

        Returns:
            The group's place in `groups`.

        Raises:
            InputError: If the group has no model.
        """
        if group not in self._numbers and text.strip():
            cause = f"no model for `{printable(group[:100])}`" if group else "no value to group by"
            raise InputError(f"there is {cause}; there are models for: {listed(self.groups)}")
        return self._numbers.get(group, 0)


class _Judge:
    """A model, or an ensemble's members, whose scores are averaged; and any to score against."""

    def __init__(self, models: list[Scorer], general: list[Scorer], against_weight: float) -> None:
        if general and _kinds(models) != _kinds(general):
            raise InputError(
                "the general model's scores cannot be subtracted from the other's; train the two "
                "with the same --objective and --units"
            )
        self.models, self.general, self._against_weight = models, general, against_weight

    def measure(self, texts: Sequence[str], sources: Sequence[str] | None) -> Doubles:
        """Return the two rows of `Measures`."""
        own = _mean_scores(self.models, texts, sources)
        if not self.general:
            return np.array([own.bits(), own.sums.log_perplexities()])
        general = _mean_scores(self.general, texts, sources).sums.totals
        general_bits = -general / math.log(2) / np.maximum(own.characters, 1)
        bits = own.bits() - self._against_weight * general_bits
        return np.array([bits, self._log_ratios(texts, own, general)])

    def _log_ratios(self, texts: Sequence[str], own: DocumentScores, general: Doubles) -> Doubles:
        """Divide one perplexity by the other, as Moore and Lewis do.

        A plain ratio favours junk, which the general model finds unlikely too. So its perplexity
        is capped; and it counts against a text whose words the domain lacks.
        """
        sums, info = own.sums, self.models[0].info
        terms = np.maximum(sums.word_counts + sums.sentence_counts, 1)
        are_probabilities = all(each.info.is_probability for each in self.models)
        capped = np.maximum(general, -_MAX_GENERAL_LOSS * terms) if are_probabilities else general
        guarded = capped - 2 * (sums.unknown_counts / terms) ** 2 * general
        sums = sums._replace(totals=sums.totals - guarded)
        if not info.text.has_whole_words:  # each model has units of its own
            characters = np.array([len("".join(text.split())) for text in texts], np.int64)
            sums = sums._replace(word_counts=characters * (sums.word_counts > 0))
        return sums.log_perplexities()


def _mean_scores(
    models: list[Scorer], texts: Sequence[str], sources: Sequence[str] | None
) -> DocumentScores:
    first, *others = (each.score_documents(texts, sources) for each in models)
    totals = np.mean([each.sums.totals for each in (first, *others)], axis=0)
    return first._replace(sums=first.sums._replace(totals=totals))


def _by_group(model: GroupModels | None) -> GroupModels | None:
    is_pattern = isinstance(model, str | os.PathLike) and GROUP_MARK in str(model)
    return files_by_group(str(model)) if is_pattern else model


def files_by_group(path: str) -> dict[str, str]:
    """Return the files that match a path with `{}` in it, by what stands there.

    Groups are only looked up among these, so no document can name a file of its own choice.
    """
    if is_url(path):
        raise InputError("URLs cannot be listed; in Python, pass a dict with each group's URL")
    first, *others = parts = path.split(GROUP_MARK)
    pattern = re.escape(first) + r"(?P<name>.+)" + "(?P=name)".join(map(re.escape, others))
    files = sorted(glob.glob("*".join(map(glob.escape, parts))))
    if not (found := {match[1]: x for x in files if (match := re.fullmatch(pattern, x))}):
        raise InputError(f"{path}: no file has this name, with a group in the place of {{}}")
    return found


def _texts(values: Texts | None) -> Iterator[str]:
    return map(as_text, () if values is None else values)


def _next_for(texts: list[str], values: Iterator[str]) -> list[str]:
    if len(taken := list(itertools.islice(values, len(texts)))) < len(texts):
        raise InputError("there are fewer sources or groups than documents")
    return taken


def as_text(value: object) -> str:
    """A data frame has None, NaN or pandas' NA for a missing text."""
    if isinstance(value, str):
        return value
    if hasattr(value, "as_py"):  # an element of an Arrow array
        return as_text(value.as_py())
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    if value is None or is_nan or value is getattr(sys.modules.get("pandas"), "NA", None):
        return ""
    raise InputError(f"a document must be text, not {type(value).__name__}")


def _if_translated(text: str, source: str) -> str:
    """Return the text as one line; or nothing, if its source is empty or has the same words."""
    words, source_words = (set(_WORD.findall(each.casefold())) for each in (text, source))
    is_copy = len(words & source_words) > _COPIED_SHARE * len(words | source_words)
    return "" if is_copy or not source.strip() else text.replace("\n", " ")


def _opened(model: Models) -> list[Scorer]:
    if isinstance(model, str | os.PathLike):
        from rbmlm.loading import load, load_ensemble  # a client needs no numba

        return [*load_ensemble(model).values()] if os.path.isdir(model) else [load(model)]
    return [each.pinned() for each in ([model] if isinstance(model, Scorer) else model)]


def _kinds(models: list[Scorer]) -> list[tuple[bool, str]]:
    return [(each.info.is_probability, each.info.text.units) for each in models]
