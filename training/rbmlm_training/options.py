"""What a training run can be asked for. The command line's flags are made from these fields."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rbmlm.errors import InputError, LimitError
from rbmlm.limits import MAX_HIDDEN, MAX_ORDER, MIN_ORDER
from rbmlm_training.registry import DEFAULT_OBJECTIVE, OBJECTIVES

MAX_CLASSES = 4096
DEFAULT_CLASSES = (50, 200)
DEFAULT_MERGES = 32
DEFAULT_PIECES = 8000
CHAR_ORDER = 10


def _option(default: Any, kind: type, about: str, allowed: tuple[Any, ...] = ()) -> Any:
    """Declare a field. `allowed` is a closed range for numbers, and the choices for text."""
    return dataclasses.field(
        default=default, metadata={"kind": kind, "help": about, "allowed": allowed}
    )


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The model's shape, the objective and the optimiser. `train` takes each as a keyword.

    The likelihood objective has its own defaults for several, which depend on the corpus's size.

    Attributes:
        order: N, the words in a window.
        hidden: H, the number of hidden units.
        classes: The size of each class map to induce; 0 for none. None means 50 and 200, or no
            maps if there are class files.
        class_only: Leave out the words' own rows, and keep only their classes'.
        spelling: Add sub-blocks for prefixes and suffixes. None means only for likelihood.
        embedding_size: Share word embeddings of this size across positions; 0 for none.
        vocab_size: The most words to keep.
        min_count: Keep words that are seen this often. None means 2, or 1 in a tiny corpus.
        objective: `sentence`, `likelihood`, `cd` or `pcd`.
        negatives: The negative samples for each word, for `sentence` and `likelihood`.
        backward: For `likelihood`: predict each word from those after it.
        direct_order: For `likelihood`: the longest n-grams that get hashed weights; 0 for none.
        direct_bits: For `likelihood`: log2 of the number of hashed n-gram weights.
        source_window: With a source: `aligned`, `ahead`, or `auto` to choose by the alignments.
        source_dropout: With a source: the probability that a source word's own row is dropped out.
        share_negatives: For `sentence`: how many neighbouring words share their negative samples.
        edit_weight: For `sentence`: the weight of the edit loss.
        dropout: For `sentence`, the share of hidden units left out of each minibatch. For
            `likelihood`, the probability that a history word's own row is left out.
        sampler: For `cd` and `pcd`: `gibbs`, `mh`, `mtmh` or `mtmh-published`.
        proposals: For `cd` and `pcd`: the tries in a multiple-try Metropolis step.
        mh_steps: For `cd` and `pcd`: the Metropolis-Hastings steps for each draw.
        cd_steps: For `cd` and `pcd`: the Gibbs steps for each n-gram, the k of CD-k.
        epochs: The most passes over the corpus.
        patience: Stop after this many epochs with no better validation loss. With 0, run all the
            epochs and keep the last.
        optimizer: `adagrad` or `sgd`.
        learning_rate: The step size. None means the default for the objective and the optimiser.
        l2: The weight decay at each update of a row.
        average: Make the model a running average of the weights.
        seed: The random seed. With one thread, a seed always gives the same model.

    Raises:
        InputError: If a value has the wrong type, or two values conflict.
        LimitError: If a number is out of range.
    """

    order: int = _option(
        5, int, f"N, the words in a window; {CHAR_ORDER} for --units char", (MIN_ORDER, MAX_ORDER)
    )
    hidden: int = _option(128, int, "H, the hidden units", (1, MAX_HIDDEN))
    classes: tuple[int, ...] | None = _option(
        None, int, "induce this many word classes; may be repeated; 0 for none", (0, MAX_CLASSES)
    )
    class_only: bool = _option(False, bool, "leave out the word sub-block")
    spelling: bool | None = _option(
        None, bool, "add sub-blocks for words' beginnings and endings (default: for likelihood)"
    )
    embedding_size: int = _option(
        0, int, "share word embeddings of this size across positions", (0, 1024)
    )
    vocab_size: int = _option(200_000, int, "keep at most this many words", (1, 50_000_000))
    min_count: int | None = _option(
        None, int, "keep words seen this often (default: 2, or 1 in a tiny corpus)", (1, 10**12)
    )

    objective: str = _option(DEFAULT_OBJECTIVE, str, "what to fit", tuple(OBJECTIVES))
    negatives: int = _option(
        15,
        int,
        "negative samples for each word; for likelihood, the default is 64",
        (1, 1000),
    )
    backward: bool = _option(False, bool, "likelihood: predict each word from those after it")
    direct_order: int = _option(
        4,
        int,
        "likelihood: the longest n-grams that get hashed weights; 0 for none",
        (0, MAX_ORDER),
    )
    direct_bits: int | None = _option(
        None,
        int,
        "likelihood: their hash table has 2^N entries (default: about one for each word)",
        (4, 29),
    )
    source_window: str = _option(
        "auto",
        str,
        "with --source: centre the window on the aligned source word, or start it at the last one",
        ("auto", "aligned", "ahead"),
    )
    source_dropout: float = _option(
        0.2,
        float,
        "with --source: the probability that a source word's own row is dropped out",
        (0, 0.9),
    )
    share_negatives: int = _option(
        4, int, "sentence: neighbouring words that share their negative samples", (1, 32)
    )
    edit_weight: float = _option(1.0, float, "sentence: the weight of the edit loss", (0, 100))
    dropout: float = _option(
        0.0,
        float,
        "sentence: the share of hidden units left out of each batch; "
        "likelihood: of history words' own rows, by default 0.03 to 0.2",
        (0, 0.9),
    )
    sampler: str = _option(
        "mtmh", str, "cd, pcd: how to draw words", ("gibbs", "mh", "mtmh", "mtmh-published")
    )
    proposals: int = _option(100, int, "cd, pcd: tries in a multiple-try step", (1, 100_000))
    mh_steps: int = _option(1, int, "cd, pcd: Metropolis-Hastings steps for each draw", (1, 10_000))
    cd_steps: int = _option(
        1, int, "cd, pcd: Gibbs steps for each n-gram, the k of CD-k", (1, 1000)
    )

    epochs: int = _option(5, int, "passes over the corpus, at most", (1, 100_000))
    patience: int = _option(
        2,
        int,
        "stop after this many epochs with no better validation loss; 0 keeps the last epoch",
        (0, 100_000),
    )
    optimizer: str = _option("adagrad", str, "the update rule", ("adagrad", "sgd"))
    learning_rate: float | None = _option(
        None, float, "the step size (default: by objective and optimiser)", (1e-9, 1e9)
    )
    l2: float = _option(0.001, float, "weight decay, at each update of a row", (0, 1))
    average: bool = _option(True, bool, "keep a running average of the weights")
    seed: int = _option(
        1, int, "with one thread, a seed always gives the same model", (0, 2**63 - 1)
    )

    def __post_init__(self) -> None:
        if self.classes is not None:
            object.__setattr__(self, "classes", as_class_counts(self.classes))
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            for item in value if isinstance(value, tuple) else [value]:
                if item is not None or field.default is not None:
                    _check(field, item)
        if self.class_only and self.embedding_size:
            raise InputError(
                "--embedding-size needs the word sub-block, which --class-only leaves out"
            )


def as_class_counts(given: int | Iterable[int]) -> tuple[int, ...]:
    """Accept `classes=50` for `classes=[50]`."""
    return tuple(given) if isinstance(given, Iterable) else (given,)


def flag(name: str) -> str:
    """Return a field's command-line flag."""
    return "--" + name.replace("_", "-")


def _check(field: "dataclasses.Field[Any]", value: Any) -> None:
    kind, allowed = field.metadata["kind"], field.metadata["allowed"]
    if not isinstance(value, (int, float) if kind is float else kind):
        raise InputError(f"{flag(field.name)} must be of type {kind.__name__}, not {value!r}")
    if kind is str and value not in allowed:
        raise InputError(f"{flag(field.name)} must be one of {', '.join(allowed)}, not {value}")
    if kind in (int, float) and not allowed[0] <= value <= allowed[1]:
        raise LimitError(
            f"{flag(field.name)} {value} is beyond the limit: "
            f"it must be from {allowed[0]} to {allowed[1]}"
        )
