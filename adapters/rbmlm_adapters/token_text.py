"""The text of a Hugging Face tokenizer's single tokens, and the tokens of a term."""

import functools
import json
import tempfile
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import transformers

from rbmlm.errors import InputError
from rbmlm_adapters.words import UNKNOWN

_CACHED = 1 << 16
_SINGLE_BYTES = 255  # these come first in a vocabulary of byte pairs, however rare they are
_SAMPLED_TOKENS = 4000
_PROBE = "Some unpronounceable words, in pieces"


class TokenText:
    """The text that tokens add, as the tokenizer's own `decode` shows it."""

    def __init__(self, tokenizer: Any) -> None:
        if getattr(tokenizer, "separate_vocabs", False):
            tokenizer = _target_side(tokenizer)
        self._encode = encode = functools.partial(tokenizer.encode, add_special_tokens=False)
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

    def spellings(self, term: str) -> set[tuple[int, ...]]:
        """Return a term's tokens after a space, and after anything else."""
        found = set()
        for tokens in map(self._encode, (f" {term}", term)):
            if not {self._unknown, *self.boundaries}.isdisjoint(tokens):
                raise InputError(f"the tokenizer cannot write the term {term!r}")
            # A space that is a token of its own belongs to the text before the term.
            found.add(tuple(tokens[self.text_of(tuple(tokens[:1])).isspace() :]))
        return found

    def rank(self, token: int, term: str) -> float:
        """Estimate a token's rank by frequency, among the tokens of a term's script.

        A vocabulary lists its pieces roughly in order of frequency, with all scripts mixed.
        """
        share = self._scripts[_script(term)] / self._scripts.total()
        return max((token - _SINGLE_BYTES) * share, 1.0)

    @functools.cached_property
    def _scripts(self) -> Counter[str]:
        sample = range(0, self._size, 1 + self._size // _SAMPLED_TOKENS)
        return Counter(_script(self._decode([token])) for token in sample)

    def _decoded(self, tokens: tuple[int, ...]) -> str:
        if self._unknown in tokens:
            return UNKNOWN
        # A model may have more outputs than its tokenizer has tokens. Whisper's `decode` leaves
        # timestamps out.
        known = (token for token in tokens if token < self._size)
        text: str = self._decode([*self._frame, *known, *self._frame])
        return text[self._before : len(text) - self._after]


def _script(text: str) -> str:
    """Return the script of a text's first letter, such as LATIN."""
    return unicodedata.name(next(filter(str.isalpha, text), "a"), "").partition(" ")[0]


def _target_side(tokenizer: Any) -> Any:
    """Return a tokenizer of the target's vocabulary. Marian's size and ids are the source's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(vocabulary := f"{folder}/vocab.json").write_text(json.dumps(tokenizer.target_encoder))
        Path(pieces := f"{folder}/spm").write_bytes(tokenizer.spm_target.serialized_model_proto())
        marks = {
            f"{name}_token": getattr(tokenizer, f"{name}_token") for name in ("unk", "eos", "pad")
        }
        return transformers.MarianTokenizer(pieces, pieces, vocabulary, **marks)
