"""Write a model in forms that other programs read."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from rbmlm.errors import InputError
from rbmlm.files import PathLike, atomic_write
from rbmlm.model import Model
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.text.lines import join_lines
from rbmlm.text.settings import TextSettings

ROWS_VERSION = 6
_ROWS_MAGIC = b"RBMLMROW"
_CHUNK_WORDS = 4096


def export_npz(model: Model, path: PathLike) -> None:
    """Write the folded `words`, `W`, `a` and `b`; further factors add `words_1`, `W_1`, `a_1`.

    There are also `formula`, `direct` and `direct_order`. A source adds `words_source`, `W_source`
    and `a_source`.
    """
    arrays: dict[str, Any] = {"b": model.hidden_bias}
    arrays["formula"] = model.formula.name
    arrays["direct"], arrays["direct_order"] = model.direct, model.direct_order
    parts = {f"_{n}" if n else "": (model, n) for n in range(len(model.vocabularies))}
    if model.source:
        parts["_source"] = model.source.window, 0
    for suffix, (owner, factor) in parts.items():
        arrays[f"words{suffix}"] = np.array(owner.vocabularies[factor])
        arrays[f"W{suffix}"] = owner.folded_weights(factor)
        arrays[f"a{suffix}"] = owner.folded_biases(factor)
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def check_has_rows(text: TextSettings) -> None:
    """Refuse a model for which a reader of rows would have to cut words up."""
    if not text.has_whole_words:
        raise InputError(
            f"the model was trained with --units {text.units}, which a decoder cannot apply "
            "word by word; train it without, on text that is cut like the decoder's output"
        )


def export_rows(model: Model, model_hash: str, path: PathLike) -> None:
    """Write what GetRows streams, for the C++ scorer. docs/moses.md gives the layout."""
    check_has_rows(model.text)
    checksum = 0
    with atomic_write(path) as file:
        for part in _rows_parts(model, FoldedModel.from_model(model), model_hash):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(struct.pack("<I", checksum))


def _rows_parts(model: Model, folded: FoldedModel, model_hash: str) -> Iterator[bytes]:
    text, precision = model.text, model.precision
    switches = [
        folded.tables.IN_LOGS,
        text.lowercase,
        text.fold_digits,
        text.unicode_form == "NFKC",
        bool(text.tokenize),
        bool(model.source and model.source.ahead),
        bool(model.source),
        text.turkic_case,
        text.unicode_form == "none",
        folded.tables.SATURATES,
    ]
    flags = sum(switch << bit for bit, switch in enumerate(switches))
    shape = ROWS_VERSION, model.order, model.hidden, folded.factors, flags
    yield struct.pack("<8s5I64s", _ROWS_MAGIC, *shape, model_hash.encode())
    yield struct.pack(
        "<IIQI", model.formula.code, model.direct_order, len(model.direct), precision.bits
    )
    yield model.direct.astype("<i2").tobytes()
    yield folded.tables.hidden_bias.astype("<f8").tobytes()
    yield precision.scales.astype("<i2").tobytes()
    for factor, words in enumerate(model.vocabularies):
        spellings = join_lines(words)
        yield struct.pack(
            "<iIQ", text.factors[factor] if text.factors else -1, len(words), len(spellings)
        )
        yield spellings
        ids = np.append(np.arange(len(words), dtype=np.int32), folded.mean_ids[factor])
        for start in range(0, len(ids), _CHUNK_WORDS):
            weights, biases = folded.word_rows(factor, ids[start : start + _CHUNK_WORDS])
            parts = biases.astype("<f8"), weights.reshape(len(weights), -1)
            yield np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts]).tobytes()
    if model.source:
        yield from _rows_parts(model.source.window, folded.source_side().window, model_hash)
