"""Guide Hugging Face's `generate` by a model and a list of terms, for Whisper and translation."""

import functools
import math
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import regex
import torch
import transformers

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.unspaced import UNSPACED
from rbmlm_adapters.running_text import Draft, RunningText
from rbmlm_adapters.terms import Match, Terms
from rbmlm_adapters.token_text import TokenText
from rbmlm_adapters.words import WordModel

__all__ = ["LogitsProcessor"]

_CACHED = 1 << 16
_MAX_HELD = 8  # tokens, after which bytes that are not UTF-8 count as a sign
_TERM_CANDIDATES = 64  # of the best next tokens, which may start a term
_LETTER = regex.compile(rf"[^\W_{UNSPACED}]")  # of a script with spaces
_OF_A_WORD = regex.compile(r"\s*['’\p{L}\p{M}\N{REPLACEMENT CHARACTER}]")
# In nats. A token is not scored if it would stay this far behind the best even with a large gain.
_OUT_OF_REACH, _LARGE_GAIN = 5.0, 15.0
MAX_STEP_GAIN = 2.0  # in nats: what the likely next words may gain together


class _Hypothesis(NamedTuple):
    draft: Draft | None  # None with no model
    match: Match
    held: tuple[int, ...] = ()  # the last tokens, if they end in the middle of a character
    in_word: bool = False


class _Step(NamedTuple):
    model_gain: float
    term_gain: float
    after: _Hypothesis


class LogitsProcessor(transformers.LogitsProcessor):  # type: ignore[misc]
    """Raises the scores of next tokens that spell your terms, or words that your text makes likely.

    Pass it as `generate(..., logits_processor=[processor])`. It works in greedy search, beam search
    and sampling, on batches, and for any number of calls. A pickle holds the model's path.

    Args:
        model_path: A forward likelihood model or a sentence model, or None for terms alone.
        tokenizer: The tokenizer that decodes the generated tokens.
        terms: Names, words and phrases, each spelled as it should be written.
        weight: The weight of the model's gains, which are natural logarithms.
        term_weight: The weight of the terms' gains.
        candidates: How many of each hypothesis's best next tokens the model may score. The others
            stay behind those. Keep it at twice the number of beams or more.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
        InputError: If a number is not valid, if the tokenizer cannot write a term, or if it marks
            the ends of words instead of their starts.
    """

    def __init__(
        self,
        model_path: PathLike | None,
        tokenizer: Any,
        *,
        terms: Iterable[str] = (),
        weight: float = 0.2,
        term_weight: float = 0.5,
        candidates: int = 16,
    ) -> None:
        if candidates < 1 or not all(0 <= each < math.inf for each in (weight, term_weight)):
            raise InputError("the weights must be finite and not negative, and candidates above 0")
        if isinstance(terms, str | bytes | os.PathLike):
            raise InputError(
                "terms= takes a list of strings; for a file, pass rbmlm.read_lines(it)"
            )
        tidy = (unicodedata.normalize("NFC", " ".join(term.split())) for term in terms)
        self._listed = [term for term in dict.fromkeys(tidy) if term]
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self._tokens = TokenText(self._tokenizer)
        spellings = {term: self._tokens.spellings(term) for term in self._listed}
        self._terms = Terms(spellings, self._tokens.rank)
        self._model = None if model_path is None else WordModel(model_path)
        self._text = RunningText(self._model) if self._model else None
        self._weight, self._term_weight, self._candidates = weight, term_weight, candidates
        self._start = _Hypothesis(self._text.start if self._text else None, self._terms.start)
        # `generate` does not say how it reorders its beams, so each call walks every row anew.
        self._step = functools.lru_cache(_CACHED)(self._take_step)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        count = max(self._candidates, _TERM_CANDIDATES if self._listed else 0)
        values, best = (each.tolist() for each in scores.topk(min(count, scores.shape[1])))
        others: list[float] = []
        extras: dict[int, float] = {}  # by index in the flattened scores
        for row, tokens in enumerate(input_ids.tolist()):
            other, gains = self._gains(tokens, dict(zip(best[row], values[row], strict=True)))
            others.append(other)
            extras |= {row * scores.shape[1] + token: gain for token, gain in gains.items()}
        guided = scores + scores.new_tensor(others)[:, None]
        places, added = input_ids.new_tensor([*extras]), scores.new_tensor([*extras.values()])
        return guided.put_(places, added, accumulate=True)

    def __reduce__(self) -> tuple[Any, ...]:
        make = functools.partial(
            type(self),
            terms=self._listed,
            weight=self._weight,
            term_weight=self._term_weight,
            candidates=self._candidates,
        )
        return make, (self._model.name if self._model else None, self._tokenizer)

    def _gains(
        self, tokens: Sequence[int], best: Mapping[int, float]
    ) -> tuple[float, dict[int, float]]:
        """Return what every next token gains, and what some gain besides."""
        hypothesis = self._start
        for token in tokens:
            hypothesis = self._step(hypothesis, token).after
        other, gains = self._model_gains(hypothesis, tokens, best)
        stake = hypothesis.match.stake
        for token in self._terms.next_tokens(hypothesis.match, best):
            gain = self._term_weight * (self._step(hypothesis, token).term_gain + stake)
            gains[token] = gains.get(token, 0.0) + gain
        return other - self._term_weight * stake, gains

    def _model_gains(
        self, hypothesis: _Hypothesis, tokens: Sequence[int], best: Mapping[int, float]
    ) -> tuple[float, dict[int, float]]:
        if not hypothesis.draft:
            return 0.0, {}
        weight, top = self._weight, max(best.values())
        lowest, other = top - _OUT_OF_REACH - weight * _LARGE_GAIN, -hypothesis.draft.advance
        gains = {
            token: self._step(hypothesis, token).model_gain
            for token in list(best)[: self._candidates]
            if best[token] > lowest
        }
        # An n-gram model likes a phrase as much the second time, and so would reward a loop.
        for at in range(len(tokens) - 2):
            if (
                tokens[at + 1] == tokens[-1]
                and tokens[at] == tokens[-2]
                and tokens[at + 2] in gains
            ):
                gains[tokens[at + 2]] = min(gains[tokens[at + 2]], 0.0)
        words = {x: math.exp(best[x] - top) for x in gains if self._is_of_a_word(x)}
        mean = _soft_mean(words, {token: weight * gains[token] for token in words})
        # A mark, a digit or the end keeps its odds against the words as a whole.
        extras = {
            token: (weight * gain if token in words else max(weight * gain, mean)) - weight * other
            for token, gain in gains.items()
        }
        # `generate` ranks beams by their mean score, and would end one after a run of large gains.
        return weight * other - max(mean - weight * MAX_STEP_GAIN, 0.0), extras

    def _is_of_a_word(self, token: int) -> bool:
        return token not in self._tokens.boundaries and bool(
            _OF_A_WORD.match(self._tokens.text_of((token,)) or "a")
        )

    def _take_step(self, hypothesis: _Hypothesis, token: int) -> _Step:
        draft, match, held, in_word = hypothesis
        is_boundary, held = token in self._tokens.boundaries, (*held, token)
        text = " " if is_boundary else self._tokens.text_of(held)
        may_start = len(held) == 1 and not (in_word and _LETTER.match(text))
        term_gain, match = self._terms.write(match, token, may_start=may_start)
        # For a part of a character, most tokenizers give a replacement, and ByT5's gives nothing.
        if text[-1:] in ("", "\N{REPLACEMENT CHARACTER}") and len(held) < _MAX_HELD:
            return _Step(0.0, term_gain, _Hypothesis(draft, match, held, in_word))
        gain = 0.0
        if draft and self._text:
            gain, draft = self._text.write(draft, text)
        draft = self._start.draft if is_boundary else draft
        return _Step(gain, term_gain, _Hypothesis(draft, match, (), bool(_LETTER.match(text[-1:]))))


def _soft_mean(odds: Mapping[int, float], gains: Mapping[int, float]) -> float:
    """Return the log of the factor by which some gains raise their tokens' total probability."""
    if not (total := sum(odds.values())):
        return -math.inf
    most = max(gains[token] for token in odds if odds[token])
    raised = sum(each * math.exp(gains[token] - most) for token, each in odds.items() if each)
    return most + math.log(raised / total)
