"""Shallow fusion in Hugging Face's `generate`, for Whisper and for translation models."""

import functools
import json
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm_adapters.running_text import Draft, RunningText
from rbmlm_adapters.words import UNKNOWN, WordModel

__all__ = ["LogitsProcessor"]

_CACHED = 1 << 16
_MAX_HELD = 8  # tokens, after which bytes that are not UTF-8 count as a sign
_PROBE = "Some unpronounceable words, in pieces"


class _Hypothesis(NamedTuple):
    draft: Draft
    held: tuple[int, ...] = ()  # the last tokens, if they end in the middle of a character


class LogitsProcessor(transformers.LogitsProcessor):  # type: ignore[misc]
    """Adds a model's score of the text so far to the scores of the next tokens.

    Pass it as `generate(..., logits_processor=[processor])`. It works in greedy search, beam search
    and sampling, on batches, and for any number of calls.

    Args:
        model_path: A forward likelihood model, or a sentence model.
        tokenizer: The tokenizer that decodes the generated tokens.
        weight: The weight of the model's score, which is a natural logarithm.
        word_bonus: What each word adds. It keeps the search from dropping words.
        unknown_penalty: What an unknown word takes from the model's score, before `weight`.
        candidates: How many of each hypothesis's best next tokens are scored. The others stay
            behind those. Keep it at twice the number of beams or more.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
        InputError: If a number is not valid, or the tokenizer marks the ends of words instead of
            their starts.
    """

    def __init__(
        self,
        model_path: PathLike,
        tokenizer: Any,
        *,
        weight: float = 0.2,
        word_bonus: float = 0.5,
        unknown_penalty: float = 0.0,
        candidates: int = 16,
    ) -> None:
        if candidates < 1 or not all(map(math.isfinite, (weight, word_bonus, unknown_penalty))):
            raise InputError("the weights must be finite, and candidates must be 1 or more")
        self._pieces = _Pieces(getattr(tokenizer, "tokenizer", tokenizer))
        self._text = RunningText(WordModel(model_path), weight, word_bonus, unknown_penalty)
        self._candidates = candidates
        # `generate` does not say how it reorders its beams, so each call walks every row anew.
        self._extend = functools.lru_cache(_CACHED)(self._extended)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        best = scores.topk(min(self._candidates, scores.shape[1])).indices
        extend, rows = self._extend, []
        for tokens, candidates in zip(input_ids.tolist(), best.tolist(), strict=True):
            hypothesis = _Hypothesis(self._text.start)
            for token in tokens:
                hypothesis = extend(hypothesis, token)[1]
            rows.append([extend(hypothesis, token)[0] for token in candidates])
        gains = scores.new_tensor(rows)
        # The other tokens get the worst candidate's gain, so that none overtakes a candidate.
        others = scores + gains.amin(1, keepdim=True)
        return others.scatter_(1, best, scores.gather(1, best) + gains)

    def _extended(self, hypothesis: _Hypothesis, token: int) -> tuple[float, _Hypothesis]:
        draft, tokens = hypothesis.draft, (*hypothesis.held, token)
        if token in self._pieces.boundaries:
            return self._text.finish(draft), _Hypothesis(self._text.start)
        text = self._pieces.text_of(tokens)
        # For a part of a character, most tokenizers give a replacement, and ByT5's gives nothing.
        if text[-1:] in ("", "\N{REPLACEMENT CHARACTER}") and len(tokens) < _MAX_HELD:
            return 0.0, _Hypothesis(draft, tokens)
        gain, draft = self._text.write(draft, text)
        return gain, _Hypothesis(draft)


class _Pieces:
    """The text that tokens add, as the tokenizer's own `decode` shows it."""

    def __init__(self, tokenizer: Any) -> None:
        if getattr(tokenizer, "separate_vocabs", False):
            tokenizer = _target_side(tokenizer)
        encode = functools.partial(tokenizer.encode, add_special_tokens=False)
        self._decode = functools.partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        self._size, self._unknown = len(tokenizer), tokenizer.unk_token_id
        added = tokenizer.added_tokens_decoder
        # Such as the end, a language or a task. Whisper's unknown token is its end token.
        special = {*tokenizer.all_special_ids, *(key for key in added if added[key].special)}
        self.boundaries = special - {self._unknown} | {tokenizer.eos_token_id}
        # A decoder trims the spaces at a text's ends, so tokens are decoded between two words.
        self._frame = encode("a")
        self._before = len(self._decode(self._frame))
        self._after = len(self._decode(2 * self._frame)) - self._before
        self.text_of = functools.lru_cache(_CACHED)(self._decoded)
        probe = [token for token in encode(_PROBE) if token != self._unknown]
        if "".join(self.text_of((each,)) for each in probe).split() != self._decode(probe).split():
            raise InputError(
                f"{type(tokenizer).__name__} does not mark where words start, so its tokens "
                "cannot be scored one by one; rerank its beams with `rbmlm nbest` instead"
            )

    def _decoded(self, tokens: tuple[int, ...]) -> str:
        if tokens[-1] == self._unknown:
            return UNKNOWN
        # A model may have more outputs than its tokenizer has tokens. Whisper's `decode` leaves
        # timestamps out.
        known = (token for token in tokens if token < self._size)
        text: str = self._decode([*self._frame, *known, *self._frame])
        return text[self._before : len(text) - self._after]


def _target_side(tokenizer: Any) -> Any:
    """Return a tokenizer of the target's vocabulary. Marian's size and ids are the source's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(vocabulary := f"{folder}/vocab.json").write_text(json.dumps(tokenizer.target_encoder))
        Path(pieces := f"{folder}/spm").write_bytes(tokenizer.spm_target.serialized_model_proto())
        marks = {
            f"{name}_token": getattr(tokenizer, f"{name}_token") for name in ("unk", "eos", "pad")
        }
        return transformers.MarianTokenizer(pieces, pieces, vocabulary, **marks)
