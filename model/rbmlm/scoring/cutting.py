"""Cut text into a model's units with a kernel, several times faster than SentencePiece does."""

import base64
from dataclasses import dataclass, field

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.forking import without_fork
from rbmlm.kernels.compiler.jit import for_fixed_types
from rbmlm.kernels.cutting import PieceTrie, add_pieces, cut_text
from rbmlm.limits import NOT_WORDS
from rbmlm.text.settings import TextSettings
from rbmlm.text.units import WORD_START

_UNSEEN_PENALTY = 10  # as in SentencePiece, below the rarest piece's log probability
_SHORT_TEXT = 12  # characters. A decoder's words recur, and a cache is faster than a kernel's call.
_cut_text = for_fixed_types(cut_text)


@dataclass(frozen=True)
class _FastSettings(TextSettings):
    trie: PieceTrie = field(kw_only=True)

    def cut_words(self, text: str) -> str:
        if len(text) < _SHORT_TEXT or WORD_START in text:
            return super().cut_words(text)
        codes = _code_points(text)
        best, starts = np.empty(len(codes) + 1, np.float32), np.empty(len(codes) + 1, np.int32)
        cut = np.empty(4 * len(codes), np.int32)
        return str(cut[: _cut_text(self.trie, codes, best, starts, cut) - 1].data, "utf-32-le")


def with_fast_cutting(text: TextSettings) -> TextSettings:
    """Return settings that give the same text. The plain ones serve clients, which lack numba."""
    if text.has_whole_words or (scores := _unigram_scores(text.pieces)) is None:
        return text
    unseen = min(scores.values(), default=0.0) - _UNSEEN_PENALTY
    scores |= {f" {word}": 0.0 for word in NOT_WORDS}
    codes = _code_points("\n".join(scores))
    slots = 2 << len(codes).bit_length()
    trie = PieceTrie(np.zeros(slots, np.int64), np.full(slots, -np.inf, np.float32), unseen)
    add_pieces(trie, codes, np.fromiter(scores.values(), np.float32))
    return _FastSettings(**vars(text), trie=trie)


def _code_points(text: str) -> Ints:
    return np.frombuffer(f"{text}\n".encode("utf-32-le"), np.int32)


@without_fork
def _unigram_scores(pieces: str) -> dict[str, float] | None:
    """Return each piece's log probability, or None unless the model is like `train`'s."""
    if not pieces:
        return {}  # each character is then a unit
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    try:
        model = ModelProto.FromString(base64.b64decode(pieces))
    except (ValueError, DecodeError):
        return None  # SentencePiece will name the fault
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    scores = {each.piece: each.score for each in model.pieces if each.type == each.NORMAL}
    is_plain = (
        trainer.model_type == trainer.UNIGRAM
        and not (trainer.treat_whitespace_as_suffix or normalizer.precompiled_charsmap)
        and normalizer.add_dummy_prefix
        and len(model.pieces) - len(scores) == 3  # <unk>, <s> and </s>
    )
    return scores if is_plain else None
