"""Guess each word of a text from both sides, exactly, over the whole vocabulary."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.limits import UNK
from rbmlm.model import Model
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.text.reader import read_blocks
from rbmlm.text.streams import source_name
from rbmlm_training.data.vocabulary import Lexicon
from rbmlm_training.kernels.cloze import guess_words

_MISSING = -1


@dataclass(frozen=True)
class Evaluation:
    """Pseudo-perplexity is exp of the mean negative log probability of a word given the rest."""

    cloze_accuracy: float
    pseudo_perplexity: float
    oov_rate: float
    words: int
    skipped_words: int


def evaluate(
    model: Model, path: PathLike, *, encoding: str = "utf-8", threads: int | None = None
) -> Evaluation:
    """Evaluate on a text file. Unknown words are skipped, but a literal `<unk>` is guessed.

    Here `<unk>` is the event "some rare word", so it does not pay for which word that is.
    """
    offsets = [np.zeros_like(part) for part in model.offsets]
    # Words that share <unk>'s weights are each one rare word, and still pay.
    units = Lexicon.of(model, 0).units
    offsets[0][1:][units[1:] == UNK] = model.offsets[0][UNK] - model.offsets[0][units.argmax()]
    folded = FoldedModel.from_model(dataclasses.replace(model, offsets=offsets))
    size = len(model.vocabularies[0])

    def guess(sentence: Ints) -> tuple[int, float]:
        padded = folded.padded(np.maximum(sentence, UNK))
        truths = np.ascontiguousarray(sentence[:, 0])
        return guess_words(folded.tables, padded, truths, *folded.gap_scratch(), np.empty(size))

    words = skipped = right = 0
    surprise = 0.0
    with ThreadPoolExecutor(threads or usable_cores()) as pool:
        for block in read_blocks(path, encoding):
            ids, lengths, _ = folded.encode(model.text.normalize(block), missing=_MISSING)
            tokens = ids.reshape(-1, folded.factors)
            words += len(tokens)
            skipped += int(np.count_nonzero(tokens[:, 0] == _MISSING))
            for hits, loss in pool.map(guess, np.split(tokens, np.cumsum(lengths)[:-1])):
                right, surprise = right + hits, surprise + loss
    if words == skipped:
        cause = "none of its words is in the model's vocabulary" if words else "it is empty"
        raise InputError(f"{source_name(path)}: nothing to evaluate: {cause}")
    guessed = words - skipped
    return Evaluation(
        right / guessed, math.exp(min(surprise / guessed, 700)), skipped / words, words, skipped
    )
