"""Word vectors from any kind of model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Floats
from rbmlm.errors import InputError
from rbmlm.files import PathLike, text_output
from rbmlm.limits import EOS
from rbmlm.model import WORDS, Model
from rbmlm.text.lines import join_lines
from rbmlm.text.settings import TextSettings


class Neighbor(NamedTuple):
    """A word near another.

    Attributes:
        word: The word.
        similarity: The cosine between the two vectors.
    """

    word: str
    similarity: float


@dataclass(frozen=True)
class WordVectors:
    """A vector for each word of a model. Get them from `WordVectors.of`.

    Attributes:
        words: The words that training saw, most frequent first, without `<unk>`, `<s>` and `</s>`.
        vectors: Their vectors, [words, size].
        text: How the model reads a word.
    """

    words: list[str]
    vectors: Floats
    text: TextSettings

    @classmethod
    def of(cls, model: Model) -> "WordVectors":
        """Take a model's shared embeddings if it has any, and else each word's N × H weights.

        Args:
            model: What `read_model` returned.

        Returns:
            The vectors less their mean, since shifting them all alike hardly changes a model.

        Raises:
            InputError: If the model has no words.
        """
        blocks, counts = [each for each in model.sub_blocks if each.factor == 0], model.counts[0]
        first = blocks[0]
        # Without word rows, a word has a vector if any class map knows it.
        deciding = [first] if first.role == WORDS else blocks
        ids = np.flatnonzero(np.any([block.units > EOS for block in deciding], axis=0))
        ids = ids[np.argsort(-counts[ids], kind="stable")]
        if not len(ids):
            raise InputError("the model has no words of its own")
        if first.projections is None:
            vectors = model.folded_weights()[ids].reshape(len(ids), -1)
        else:
            vectors = first.weights[first.units[ids]]
        return cls(
            [model.vocabularies[0][number] for number in ids],
            vectors - vectors.mean(axis=0),
            model.reading_settings(),
        )

    def neighbors(self, word: str, top: int = 10) -> list[Neighbor]:
        """Find the words closest to one, by cosine.

        Args:
            word: A word of the vocabulary.
            top: How many to return.

        Returns:
            The words, closest first.

        Raises:
            InputError: If the word is unknown.
        """
        try:
            own = self.words.index(self.text.normalize(join_lines([word])).decode().strip())
        except ValueError:
            raise InputError(f"{word!r} is not in the model's vocabulary") from None
        lengths = np.maximum(np.linalg.norm(self.vectors, axis=1), 1e-12)
        cosines = self.vectors @ self.vectors[own] / (lengths * lengths[own])
        ranked = np.argsort(-cosines, kind="stable")
        return [
            Neighbor(self.words[each], float(cosines[each])) for each in ranked[ranked != own][:top]
        ]

    def write_word2vec(self, path: PathLike, *, binary: bool = False) -> None:
        """Write the vectors in word2vec's format.

        Args:
            path: The file to write. An ending such as `.gz` compresses it.
            binary: Write the binary format, and not the text one.

        Raises:
            RbmlmError: If the file cannot be written.
        """
        numbers = " ".join(["%.6g"] * self.vectors.shape[1]).encode()
        with text_output(path) as file:
            file.write(b"%d %d\n" % self.vectors.shape)
            for word, vector in zip(self.words, self.vectors, strict=True):
                values = (
                    vector.astype("<f4").tobytes() if binary else numbers % tuple(vector.tolist())
                )
                file.write(b"%s %s\n" % (word.encode(), values))
