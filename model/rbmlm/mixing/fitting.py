"""Make a mixture, with weights that are given or fitted by expectation maximisation."""

import math
import os
import shutil
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rbmlm.api.documents import as_perplexities
from rbmlm.arrays import Doubles
from rbmlm.errors import InputError
from rbmlm.files import PathLike, atomic_write, check_output, is_stream
from rbmlm.mixing.members import Member, load_member
from rbmlm.mixing.mixture import Mixture, contributions, mixed
from rbmlm.permissions import derived_from
from rbmlm.storage.mixture_file import Entry, write_mixture
from rbmlm.text.lines import batch_lines, split_words
from rbmlm.urls import is_url, without_secrets

_MAX_ITERATIONS, _TOLERANCE = 1000, 1e-7
_MIN_WEIGHT = 1e-4  # a member with none would make the words that only it knows impossible


class MixReport(NamedTuple):
    """What `mix` found. The perplexities are over the words that all members know, and the ends.

    Attributes:
        weights: Each member's weight. They sum to 1.
        member_perplexities: Each member's perplexity on the validation text, if there was any.
        perplexity: The mixture's, or None.
    """

    weights: list[float]
    member_perplexities: list[float]
    perplexity: float | None


def mix(
    models: Sequence[PathLike],
    output: PathLike,
    *,
    valid: Iterable[str] | None = None,
    weights: Sequence[float] | None = None,
    cache_dir: PathLike | None = None,
) -> MixReport:
    """Write a mixture of some models, as `rbmlm mix` does. `load` opens it.

    Args:
        models: Two or more forward likelihood models, ARPA files or KenLM binaries.
        output: The file to write. It names the members, which must stay as they are.
        valid: Sentences that no member was trained on, for the perplexities and the weights.
        weights: A number above 0 for each model, instead of fitting them. Only the ratios matter.
        cache_dir: The folder for caches, as for `load`.

    Returns:
        The weights and the perplexities.

    Raises:
        InputError: If the models cut text differently or give no probability of the next word, or
            there are neither sentences nor weights.
        ModelError: If a model cannot be opened.
    """
    if len(models) < 2:
        raise InputError("a mixture needs two or more models")
    if weights is None and valid is None:
        raise InputError("give --valid, to fit the weights, or --weights")
    if weights is not None and (
        len(weights) != len(models) or not all(0 < w < math.inf for w in weights)
    ):
        raise InputError(f"--weights needs {len(models)} numbers above 0, one for each model")
    check_output(output, models)
    names = [os.fspath(each) for each in models]
    members = [load_member(name, cache_dir) for name in names]
    mixture = Mixture(members, weights or [1.0] * len(members), names)
    shares, perplexities = mixture.weights, []
    if valid is not None:
        blocks = batch_lines(filter(split_words, valid))
        parts = [mixture.member_scores(block, True, True) for block in blocks]
        if not any((~unknown.all(axis=0)).sum() > len(lengths) for _, unknown, lengths in parts):
            raise InputError("the validation text has no word that a member knows")
        logs = np.hstack([part[0] for part in parts])
        unknown = np.hstack([part[1] for part in parts])
        if weights is None:
            shares = _fitted(contributions(logs, unknown)[:, ~unknown.all(axis=0)])
        rows = np.vstack([logs, mixed(logs, unknown, shares)])[:, ~unknown.any(axis=0)]
        perplexities = as_perplexities(-rows.mean(axis=1)).tolist()
    hashes = [each.info.hash for each in members]
    stored = [_without_token(name, each, output) for name, each in zip(names, members, strict=True)]
    write_mixture(output, list(map(Entry, stored, hashes, shares.tolist())))
    return MixReport(shares.tolist(), perplexities[:-1], perplexities[-1] if perplexities else None)


def _without_token(name: str, member: Member, output: PathLike) -> str:
    """Return a member's name; or for a URL with a password or a query, that of a private copy."""
    if not is_url(name) or without_secrets(name) == name.partition("#")[0]:
        return name
    if is_stream(output):
        raise InputError(f"{name}: its URL may hold a token, so the mixture must go to a file")
    copy = f"{os.fspath(output)}.{member.info.hash[:12]}.rbm"
    with derived_from(member.path), atomic_write(copy) as file, open(member.path, "rb") as model:
        shutil.copyfileobj(model, file)
    return copy


def _fitted(logs: Doubles) -> Doubles:
    """Return the weights under which words are likeliest, given their logs [members, words]."""
    logs, weights = np.ascontiguousarray(logs), np.full(len(logs), 1 / len(logs))
    relative = np.exp(logs - logs.max(axis=0))
    for _ in range(_MAX_ITERATIONS):
        before, weights = weights, weights * (relative @ (1 / (weights @ relative))) / logs.shape[1]
        if np.abs(weights - before).max() < _TOLERANCE:
            break
    weights = np.maximum(weights, _MIN_WEIGHT)
    return np.asarray(weights / weights.sum())
