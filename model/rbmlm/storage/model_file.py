"""The model file. docs/model.md describes the format."""

from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmlm.api.values import ModelInfo, SourceInfo
from rbmlm.arrays import Tensors, nested, unnested
from rbmlm.errors import ModelError
from rbmlm.files import PathLike
from rbmlm.formulas import FORMULAS, FREE_ENERGY
from rbmlm.limits import (
    MAX_HIDDEN,
    MAX_ORDER,
    MIN_ORDER,
    RESERVED_WORDS,
    SOURCE_WINDOW,
)
from rbmlm.model import (
    MAX_JUMP,
    Aligner,
    Model,
    Source,
    SubBlock,
    no_ngram_weights,
)
from rbmlm.precision import stored_precision
from rbmlm.storage.container import Container
from rbmlm.storage.downloads import local_copy
from rbmlm.text.lines import join_lines
from rbmlm.text.settings import TextSettings

MODEL_FILE = Container("model", version=7)
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError)
_LARGEST = 1e15  # so that folding cannot overflow float32


def write_model(model: Model, path: PathLike) -> str:
    """Write a model file, atomically.

    Args:
        model: What `read_model` or `quantize` returned.
        path: The file to write or replace.

    Returns:
        The model's hash.

    Raises:
        ModelError: If the model's parts do not fit together.
        RbmlmError: If the file cannot be written.
    """
    try:
        check_model(model)
    except ValueError as error:
        raise ModelError(f"{path}: not written: {error}") from None
    return MODEL_FILE.write(path, describe_model(model), model_tensors(model))


def read_model(path: PathLike) -> Model:
    """Read a model's learned parameters. To score with it, use `load`.

    Args:
        path: A model file.

    Returns:
        The parameters, all in memory.

    Raises:
        ModelError: If the file is missing, damaged, not a model, or from a newer release.
    """
    return read_model_and_hash(path)[0]


def read_model_and_hash(path: PathLike) -> tuple[Model, str]:
    """Read a model, and the hash of the very bytes that it came from."""
    description, tensors = MODEL_FILE.read(local_copy(path, MODEL_FILE))
    try:
        return assemble_model(description, tensors), description["hash"]
    except MALFORMED as error:
        raise MODEL_FILE.damaged(path, str(error)) from None


def read_info(path: PathLike) -> ModelInfo:
    """Check a model file and describe it, without loading its weights."""
    description, words = MODEL_FILE.read(local_copy(path, MODEL_FILE), ".words")
    try:
        return ModelInfo(
            hash=description["hash"],
            format_version=description["version"],
            order=index(description["order"]),
            hidden=index(description["hidden"]),
            vocabulary_sizes=tuple(map(index, description["vocabulary_sizes"])),
            text=(text := _reading_settings(description, words)),
            sub_blocks=[_checked_block(block, text) for block in description["sub_blocks"]],
            training=dict(description["training"]),
            formula=FORMULAS[description.get("formula", FREE_ENERGY.name)].name,
            direct_order=index(description.get("direct_order", 0)),
            source=_source_info(description["source"], unnested("source.", words))
            if "source" in description
            else None,
            bits=index(description.get("bits", 32)),
        )
    except MALFORMED as error:
        raise MODEL_FILE.damaged(path, f"its description is wrong ({error})") from None


def _vocabularies(description: dict[str, Any], tensors: Tensors) -> list[list[str]]:
    factors = range(len(description["vocabulary_sizes"]))
    return [tensors[f"factor.{each}.words"].tobytes().decode().split("\n")[:-1] for each in factors]


def _reading_settings(description: dict[str, Any], words: Tensors) -> TextSettings:
    stored = TextSettings.from_json(description["text"])
    return stored.for_vocabularies(_vocabularies(description, words))


def _source_info(description: dict[str, Any], words: Tensors) -> SourceInfo:
    return SourceInfo(
        index(description["vocabulary_sizes"][0]),
        _reading_settings(description, words),
        index(description["lexicon_size"]),
        bool(description["ahead"]),
    )


def _checked_block(block: dict[str, Any], text: TextSettings) -> dict[str, Any]:
    numbers = {key: index(block[key]) for key in ("factor", "units", "embedding_size")}
    _require(0 <= numbers["factor"] < max(1, len(text.factors)), "a sub-block's factor")
    return {"role": str(block["role"]), **numbers}


def describe_model(model: Model) -> dict[str, Any]:
    """Return the JSON part of the file."""
    description: dict[str, Any] = {
        "order": model.order,
        "hidden": model.hidden,
        "vocabulary_sizes": [len(words) for words in model.vocabularies],
        "text": model.text.to_json(),
        "sub_blocks": [
            {
                "role": block.role,
                "factor": block.factor,
                "units": len(block.weights),
                "embedding_size": 0 if block.projections is None else block.weights.shape[1],
            }
            for block in model.sub_blocks
        ],
        "training": model.training,
        "formula": model.formula.name,
        "direct_order": model.direct_order,
        "bits": model.precision.bits,
    }
    if source := model.source:
        own = {"lexicon_size": len(source.aligner.lexicon), "ahead": source.ahead}
        description["source"] = describe_model(source.window) | own
    return description


def model_tensors(model: Model) -> Tensors:
    """Return the tensors of the file."""
    tensors: Tensors = {"hidden_bias": model.hidden_bias, **model.precision.tensors()}
    if model.direct_order:
        tensors["direct"] = model.direct
    for factor, words in enumerate(model.vocabularies):
        tensors[f"factor.{factor}.words"] = np.frombuffer(join_lines(words), np.uint8)
        tensors[f"factor.{factor}.offsets"] = model.offsets[factor]
        tensors[f"factor.{factor}.counts"] = model.counts[factor]
    for number, block in enumerate(model.sub_blocks):
        for name in ("units", "weights", "biases", "projections"):
            if (tensor := getattr(block, name)) is not None:
                tensors[f"block.{number}.{name}"] = tensor
    if source := model.source:
        tensors |= nested("source.", model_tensors(source.window) | vars(source.aligner))
    return tensors


def assemble_model(description: dict[str, Any], tensors: Tensors) -> Model:
    """Invert `describe_model` and `model_tensors`. Raises one of MALFORMED."""
    factors = range(len(description["vocabulary_sizes"]))
    model = Model(
        order=description["order"],
        vocabularies=_vocabularies(description, tensors),
        sub_blocks=[
            SubBlock(
                role=block["role"],
                factor=block["factor"],
                units=tensors[f"block.{number}.units"],
                weights=tensors[f"block.{number}.weights"],
                biases=tensors[f"block.{number}.biases"],
                projections=tensors.get(f"block.{number}.projections"),
            )
            for number, block in enumerate(description["sub_blocks"])
        ],
        hidden_bias=tensors["hidden_bias"],
        offsets=[tensors[f"factor.{factor}.offsets"] for factor in factors],
        counts=[tensors[f"factor.{factor}.counts"] for factor in factors],
        text=TextSettings.from_json(description["text"]),
        training=description["training"],
        formula=FORMULAS[description.get("formula", FREE_ENERGY.name)],
        direct=tensors.get("direct", no_ngram_weights()),
        direct_order=index(description.get("direct_order", 0)),
        precision=stored_precision(index(description.get("bits", 32)), tensors),
    )
    if "source" in description:
        own = unnested("source.", tensors)
        aligner = Aligner(own["lexicon"], own["jumps"])
        window = assemble_model(description["source"], own)
        model.source = Source(window, aligner, bool(description["source"]["ahead"]))
    check_model(model)
    for key in ("hidden", "vocabulary_sizes", "sub_blocks"):
        _require(description.get(key) == describe_model(model).get(key), f"its {key} is misstated")
    return model


def check_model(model: Model) -> None:
    """Raise ValueError unless the parts fit together, since kernels trust them."""
    order, hidden, factors = model.order, model.hidden, len(model.vocabularies)
    _require(
        isinstance(order, int) and MIN_ORDER <= order <= MAX_ORDER,
        f"the order must be from {MIN_ORDER} to {MAX_ORDER}",
    )
    _require(1 <= hidden <= MAX_HIDDEN, f"the hidden size must be from 1 to {MAX_HIDDEN}")
    _require(factors == max(1, len(model.text.factors)), "each factor needs one vocabulary")
    _require(
        {block.factor for block in model.sub_blocks} == set(range(factors)),
        "each factor needs a sub-block",
    )
    _check_tensor("the hidden bias", model.hidden_bias, np.float32, (hidden,))
    size = len(model.direct)
    _check_tensor("the hashed n-gram weights", model.direct, np.int16, (size, 2))
    _require(
        2 <= model.direct_order <= order and model.formula.is_probability and size.bit_count() == 1
        if model.direct_order
        else size == 0,
        "hashed n-gram weights need a likelihood model, a table of 2^n, and an order from 2 to N",
    )
    for words, offsets, counts in zip(model.vocabularies, model.offsets, model.counts, strict=True):
        _require(tuple(words[:3]) == RESERVED_WORDS, "a vocabulary must start <unk>, <s>, </s>")
        _require(all(words) and len(set(words)) == len(words), "a word is empty or repeated")
        _check_tensor("the offsets", offsets, np.float64, (len(words), order))
        _check_tensor("the counts", counts, np.int64, (len(words),))
        _require(counts.min() >= 0, "a count is negative")
    is_folded = len(model.sub_blocks) == factors and all(
        block.projections is None for block in model.sub_blocks
    )
    _require(
        model.precision.fits(hidden, is_folded),
        "a quantised model has scales above 0, and one plain sub-block for each factor",
    )
    weight_type = model.precision.dtype
    for block in model.sub_blocks:
        units = len(block.weights)
        _check_tensor("a unit map", block.units, np.int32, (len(model.vocabularies[block.factor]),))
        _require(block.units.min() >= 0 and block.units.max() < units, "a unit is out of range")
        if block.projections is None:
            _check_tensor("the weights", block.weights, weight_type, (units, order, hidden))
            _check_tensor("the biases", block.biases, np.float32, (units, order))
        else:
            size = block.projections.shape[-1]
            _check_tensor("the projections", block.projections, np.float32, (order, hidden, size))
            _check_tensor("the embeddings", block.weights, np.float32, (units, size))
            _check_tensor("the biases", block.biases, np.float32, (units, 1))
    if model.source:
        _check_source(model, model.source)


def _check_source(model: Model, source: Source) -> None:
    window, lexicon, jumps = source.window, source.aligner.lexicon, source.aligner.jumps
    check_model(window)
    _require(model.formula.is_probability, "only a likelihood model can read a source")
    _require(
        (window.order, window.hidden, len(window.vocabularies), window.formula, window.source)
        == (SOURCE_WINDOW, model.hidden, 1, FREE_ENERGY, None)
        and not window.hidden_bias.any(),
        f"a source has {SOURCE_WINDOW} positions of one factor, for the model's own hidden units",
    )
    _require(
        (type(window.precision), window.precision.bits)
        == (type(model.precision), model.precision.bits),
        "a source is quantised as its model is",
    )
    _check_tensor("the lexicon", lexicon, np.int32, (len(lexicon), 3))
    sizes = len(window.vocabularies[0]), len(model.vocabularies[0])
    _require(
        bool((lexicon >= (0, 0, 1)).all() and (lexicon[:, :2] < sizes).all()),
        "a word or a count in the lexicon is out of range",
    )
    _check_tensor("the jumps", jumps, np.float32, (2, 2 * MAX_JUMP + 1))
    _require(jumps.min() >= 0 and jumps.sum(axis=1).max() < 1, "the jumps are not probabilities")


def _check_tensor(name: str, tensor: NDArray[Any], dtype: type, shape: tuple[int, ...]) -> None:
    _require(
        tensor.dtype == dtype and tensor.shape == shape,
        f"{name} must be {np.dtype(dtype)} {shape}, not {tensor.dtype} {tensor.shape}",
    )
    in_range = tensor.min(initial=0) > -_LARGEST and tensor.max(initial=0) < _LARGEST
    _require(bool(in_range), f"NaN, infinity or a number beyond {_LARGEST:g} in {name}")


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise ValueError(cause)
