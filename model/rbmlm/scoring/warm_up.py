"""Compile or load the kernels that a server needs, before any call waits for them."""

import itertools

import numpy as np

from rbmlm.analysis.next_words import predict
from rbmlm.api.sources import Sources
from rbmlm.formulas import FORWARD, FREE_ENERGY
from rbmlm.limits import MIN_ORDER, RESERVED_WORDS
from rbmlm.model import WORDS, Model, SubBlock
from rbmlm.quantizing.rounding import quantize
from rbmlm.scoring.cutting import with_fast_cutting
from rbmlm.scoring.encoders import encoder_for
from rbmlm.scoring.fast_path import FastPath
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.translations import read_translations, score_translations
from rbmlm.text.settings import TextSettings
from rbmlm.text.units import CHAR

_DEFAULT_ORDER = 5
_MAX_COMPILED_ORDER = 8


def warm_up(folded: FoldedModel) -> None:
    """Run each kernel once."""
    ids, lengths, _ = encoded = folded.encode(b"word\n")
    if folded.source:
        read = read_translations(folded, TextSettings(), encoded, Sources(["word"]))
        score_translations(folded, encoded, read, True, True, False)
        return
    folded.score(ids, lengths, True, True, False)
    FastPath(folded, TextSettings()).score("", True, True)
    folded.estimate(ids, lengths)
    if folded.formula == FORWARD:
        predict(folded, ids, 1, True)


def compile_ahead() -> None:
    """Compile for this CPU, and for unfactored models of every formula up to N=8.

    Of quantised ones, only 8 bits at the default order are compiled.
    """
    words = len(RESERVED_WORDS)
    for order, formula in itertools.product(
        range(MIN_ORDER, _MAX_COMPILED_ORDER + 1), (FREE_ENERGY, FORWARD)
    ):
        biases = np.zeros((words, order), np.float32)
        block = SubBlock(WORDS, 0, np.arange(words, dtype=np.int32), biases[..., None], biases)
        offsets, counts = [np.zeros((words, order))], [np.ones(words, np.int64)]
        model = Model(
            order, [list(RESERVED_WORDS)], [block], np.zeros(1, np.float32), offsets, counts
        )
        model.formula = formula
        warm_up(FoldedModel.from_model(model))
        if order == _DEFAULT_ORDER:
            warm_up(FoldedModel.from_model(quantize(model)))
    units = with_fast_cutting(TextSettings(units=CHAR))
    encoder_for(FoldedModel.from_model(model), units).encode(b"words to be cut up\n", False)
