"""P(w | h) = Σ λ P_m(w | h), where a member gives nothing to a word that only others know.

A word that no member knows gets each member's probability of `<unk>`. So if the members'
probabilities sum to 1, the mixture's do too.
"""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rbmlm.api.decoder import State
from rbmlm.api.values import ModelInfo
from rbmlm.arrays import Doubles, Flags, Ints
from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike
from rbmlm.formulas import FORWARD
from rbmlm.limits import RESERVED_WORDS
from rbmlm.mixing.members import Member, load_member, shared_text
from rbmlm.mixing.word_scorer import WordDecoder, WordScorer
from rbmlm.scoring.loaded_scorer import LoadedScorer
from rbmlm.storage.mixture_file import MIXTURE_VERSION, Entry, read_mixture, write_mixture
from rbmlm.urls import file_name

_SIZE_BYTES = 2  # before each member's part of a state


class Mixture(WordScorer):
    """It pickles as its members do."""

    def __init__(
        self, members: Sequence[Member], weights: Sequence[float], names: Sequence[str]
    ) -> None:
        self.members, self._given = members, (members, weights, names)
        self.weights = np.array(weights, np.float64) / sum(weights)
        record = [
            {"name": name, "hash": each.info.hash, "weight": weight}
            for name, each, weight in zip(names, members, self.weights.tolist(), strict=True)
        ]
        identity = repr([(each["hash"], each["weight"]) for each in record]).encode()
        model_hash, order = hashlib.sha256(identity).hexdigest(), max(x.order for x in members)
        text = shared_text(members, names)
        info = ModelInfo(
            model_hash, order, text, FORWARD.name, {"members": record}, MIXTURE_VERSION
        )
        super().__init__(info, [engine for each in members for engine in each.engines])

    @classmethod
    def read(cls, path: PathLike, cache_dir: PathLike | None, may_map: bool) -> "Mixture":
        """Open a mixture's file, and its members."""
        entries = read_mixture(path)
        try:
            members = [load_member(each.path, cache_dir, may_map) for each in entries]
        except ModelError as error:
            raise ModelError(f"{path}: a member cannot be opened: {error}") from None
        names = [file_name(each.path) for each in entries]
        for entry, member, name in zip(entries, members, names, strict=True):
            if member.info.hash != entry.hash:
                raise ModelError(f"{path}: its member {name} has changed; run `rbmlm mix` again")
        return cls(members, [each.weight for each in entries], names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, self._given

    def member_scores(self, lines: bytes, bos: bool, eos: bool) -> tuple[Doubles, Flags, Ints]:
        """Return log probabilities and unknown flags [members, words and ends], and lengths."""
        each = [one.score_lines(lines, bos=bos, eos=eos, details=True) for one in self.members]
        lengths, unknown = each[0].word_counts, np.array([one.unknown_flags for one in each])
        if eos:
            unknown = np.insert(unknown, np.cumsum(lengths), False, axis=1)
        return np.array([one.ngram_scores for one in each]), unknown, lengths

    def word_scores(self, lines: bytes, bos: bool, eos: bool) -> tuple[Doubles, Flags, Ints]:
        logs, unknown, lengths = self.member_scores(lines, bos, eos)
        ends = np.cumsum(lengths + 1)[: None if eos else 0] - 1
        return mixed(logs, unknown, self.weights), np.delete(unknown.all(axis=0), ends), lengths

    def vocabulary(self, factor: int = 0) -> list[str]:
        words = (word for each in self.members for word in each.vocabulary(factor))
        return list(dict.fromkeys([*RESERVED_WORDS, *words]))

    def weighted_members(self) -> list[tuple[LoadedScorer, float]]:
        return list(zip(self.members, self.weights.tolist(), strict=True))

    def processes(self, wanted: int | None = None) -> int:
        return min(each.processes(wanted) for each in self.members)

    def copy_to(self, path: PathLike) -> None:
        entries = []
        for number, member in enumerate(self.members):
            member.copy_to(copy := f"{os.fspath(path)}.{number}")
            entries.append(Entry(copy, member.info.hash, float(self.weights[number])))
        write_mixture(path, entries)

    def check_takes_words(self) -> None:
        for each in self.members:
            each.check_takes_words()

    def decoder(self, *, lookahead: bool = True) -> WordDecoder:
        return _MixtureDecoder(self)


def contributions(logs: Doubles, unknown: Flags) -> Doubles:
    """Return the members' log probabilities, with −inf for a word that only others know."""
    return np.where(unknown & ~unknown.all(axis=0), -np.inf, logs)


def mixed(logs: Doubles, unknown: Flags, weights: Doubles) -> Doubles:
    """Return the mixture's log probabilities, from what `member_scores` gives."""
    terms = contributions(logs, unknown) + np.log(weights)[:, None]
    return np.asarray(np.minimum(np.logaddexp.reduce(terms, axis=0), 0))


class _MixtureDecoder(WordDecoder):
    """A state is the members' states, each after its size."""

    def __init__(self, mixture: Mixture) -> None:
        self._decoders = decoders = [each.decoder() for each in mixture.members]
        self._log_weights = np.log(mixture.weights).tolist()
        begin = _joined(each.begin() for each in decoders)
        super().__init__(begin, _joined(each.no_context for each in decoders), mixture.info.text)

    def _parts(self, state: State) -> Iterable[tuple[Any, State]]:
        parts, end = [], 0
        for _ in self._decoders:
            start = end + _SIZE_BYTES
            end = start + int.from_bytes(state[end:start])
            parts.append(state[start:end])
        if end != len(state):
            raise InputError("a state is not one of this model's")
        return zip(self._decoders, parts, strict=True)

    def _mixed(self, logs: Iterable[float]) -> float:
        terms = [log + weight for log, weight in zip(logs, self._log_weights, strict=True)]
        largest = max(terms)
        return min(0.0, largest + math.log(sum(math.exp(each - largest) for each in terms)))

    def step_token(self, state: State, token: str) -> tuple[float, State, int]:
        steps = [decoder.step_token(part, token) for decoder, part in self._parts(state)]
        is_unknown = all(unknown for _, _, unknown in steps)
        logs = (-math.inf if unknown and not is_unknown else log for log, _, unknown in steps)
        return self._mixed(logs), _joined(after for _, after, _ in steps), int(is_unknown)

    def end(self, states: Iterable[State]) -> list[float]:
        return [
            self._mixed(decoder.end([part])[0] for decoder, part in self._parts(state))
            for state in states
        ]

    def context_length(self, state: State) -> int:
        return int(max(decoder.context_length(part) for decoder, part in self._parts(state)))


def _joined(states: Iterable[State]) -> State:
    return b"".join(len(each).to_bytes(_SIZE_BYTES) + each for each in states)
