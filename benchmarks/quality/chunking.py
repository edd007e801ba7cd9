"""CoNLL-2000 chunking with a CRF, after Dahl, Adams and Larochelle (2012)."""

import functools
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pycrfsuite

import rbmlm
from benchmarks.common.general_text import Sentence, read_conll, write_general_text
from benchmarks.common.harness import RBMLM, parser_with_data, print_table, run

FLAGS = (
    "--order 3 --hidden 96 --embedding-size 32 --classes 0 --edit-weight 0 "
    "--learning-rate 0.05 --lowercase --fold-digits"
)
PENALTIES = (0.0001, 0.03, 0.1, 0.3, 1.2, 2.4, 3.2)
SCALES = (0.01, 0.03, 0.1, 0.3, 1.0)
FIRST_GUESS = 0.1, 0.3  # scale and penalty
EPOCHS = 20
HELD_OUT = 1000
WORD, TAG, CHUNK = range(3)
# Turian, Ratinov and Bengio's templates, as (column, first offset, length).
TEMPLATES = [
    *((WORD, first, 1) for first in range(-2, 3)),
    *((WORD, first, 2) for first in (-1, 0)),
    *((TAG, first, size) for size in (1, 2, 3) for first in range(-2, 4 - size)),
]
Dense = Callable[[list[str]], np.ndarray]  # from a sentence's words to a row for each


def attributes(rows: Sentence, dense: Dense, scale: float) -> list[dict[str, float]]:
    """Return each word's features."""
    values = scale * dense([row[WORD] for row in rows])
    names = [f"d{number}" for number in range(values.shape[1])]
    items = [dict(zip(names, row, strict=True)) for row in values.tolist()]
    for at, item in enumerate(items):
        for number, (column, first, size) in enumerate(TEMPLATES):
            if 0 <= at + first <= len(rows) - size:
                window = rows[at + first : at + first + size]
                item[f"{number}=" + "|".join(row[column] for row in window)] = 1.0
    items[0]["first"] = items[-1]["last"] = 1.0
    return items


def chunks(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """Return the spans, as conlleval reads them: an I- tag may open a chunk too."""
    spans, start = set(), 0
    for at, tag in enumerate([*tags[1:], "O"], 1):
        if tag != "I" + tags[start][1:]:
            spans.add((start, at, tags[start][2:]))
            start = at
    return {span for span in spans if span[2]}


class Experiment:
    """A CRF's training data, at one feature scale."""

    def __init__(self, training: list[Sentence], dense: Dense, scale: float, work: Path) -> None:
        self._dense, self._scale, self._path = dense, scale, str(work / "chunker.crf")
        settings = {"feature.possible_transitions": 1, "max_iterations": EPOCHS}
        self._trainer, names = pycrfsuite.Trainer("l2sgd", settings, verbose=False), {}
        for rows in training:
            items = attributes(rows, dense, scale)
            self._trainer.append(items, [row[CHUNK] for row in rows])
            for item in items:
                names.update(item)
        # Zero values teach nothing, but give each attribute a weight for every label, as
        # feature.possible_states would do in many minutes.
        for label in sorted({row[CHUNK] for rows in training for row in rows}):
            self._trainer.append([dict.fromkeys(names, 0.0)], [label])

    def counts(self, penalty: float, judged: list[Sentence]) -> np.ndarray:
        """Train, and return the numerator and the denominator of F1 for each sentence."""
        self._trainer.set("c2", penalty)
        self._trainer.train(self._path)
        counts = []
        with (tagger := pycrfsuite.Tagger()).open(self._path):
            for rows in judged:
                guessed = chunks(tagger.tag(attributes(rows, self._dense, self._scale)))
                true = chunks([row[CHUNK] for row in rows])
                counts.append((2 * len(guessed & true), len(guessed) + len(true)))
        return np.array(counts)


def f1(counts: np.ndarray) -> np.ndarray:
    """Return the F1 of counts [..., sentences, 2]."""
    return 100 * counts[..., 0].sum(axis=-1) / counts[..., 1].sum(axis=-1)


def climb(grid: Sequence[float], start: float, score: Callable[[float], float]) -> float:
    """Step down the grid, or else up it, for as long as that helps."""
    at = grid.index(start)
    for step in (-1, 1):
        while 0 <= at + step < len(grid) and score(grid[at + step]) > score(grid[at]):
            at += step
    return grid[at]


def choose(
    training: list[Sentence], dense: Dense, scaled: bool, work: Path
) -> tuple[float, float, float]:
    """Return validation F1, scale and penalty: first the best scale, and then its best penalty."""
    experiment = functools.lru_cache(2)(
        lambda scale: Experiment(training[HELD_OUT:], dense, scale, work)
    )

    @functools.cache
    def score(scale: float, penalty: float) -> float:
        result = float(f1(experiment(scale).counts(penalty, training[:HELD_OUT])))
        print(f"scale {scale}, L2 {penalty}: {result:.2f}", file=sys.stderr)
        return result

    scale, penalty = FIRST_GUESS
    scale = climb(SCALES, scale, lambda each: score(each, penalty)) if scaled else 0
    penalty = climb(PENALTIES, penalty, functools.partial(score, scale))
    return score(scale, penalty), scale, penalty


def feature_sets(path: Path) -> dict[str, Dense]:
    """Return the dense features of each row. Embeddings have a standard deviation of 1."""
    scorer, model = rbmlm.load(path), rbmlm.read_model(path)
    table = model.sub_blocks[0].weights[model.sub_blocks[0].units]
    table = table - table.mean(axis=0)
    table /= table.std()

    def embeddings(words: list[str]) -> np.ndarray:
        ids = scorer.engine.encode_lines(" ".join(words).encode()).ids
        padded = np.pad(table[ids], ((2, 2), (0, 0)))
        return np.hstack([padded[first : first + len(words)] for first in range(5)])

    def with_hidden_units(words: list[str]) -> np.ndarray:
        (hidden,) = scorer.hidden_features([" ".join(words)])
        return np.hstack([embeddings(words), 10 * hidden])

    return {
        "baseline": lambda words: np.empty((len(words), 0)),
        "with embeddings": embeddings,
        "with embeddings and hidden units": with_hidden_units,
    }


def rows(data: Path, work: Path) -> Iterator[list[str]]:
    """Choose on held-out sentences, train again on all, and only then read the test set."""
    model = work / "chunking.rbm"
    if not model.exists():
        run(
            *RBMLM,
            "train",
            write_general_text(data, work / "general.txt"),
            "-o",
            model,
            *FLAGS.split(),
        )
    training, test = read_conll(data, "train"), read_conll(data, "test")
    random.Random(0).shuffle(training)
    resampled, baseline = np.random.default_rng(0).choice(len(test), (1000, len(test))), None
    for name, dense in feature_sets(model).items():
        validation, scale, penalty = choose(training, dense, baseline is not None, work)
        counts = Experiment(training, dense, scale, work).counts(penalty, test)
        gain = ""
        if baseline is None:
            baseline = counts
        else:
            low, high = np.percentile(f1(counts[resampled]) - f1(baseline[resampled]), [2.5, 97.5])
            gain = f"{f1(counts) - f1(baseline):+.2f} ({low:+.2f} to {high:+.2f})"
        yield [name, str(penalty), str(scale or ""), f"{validation:.2f}", f"{f1(counts):.2f}", gain]


if __name__ == "__main__":
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the text and the model")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    header = ["features", "L2", "scale", "validation F1", "test F1", "gain, with its 95% interval"]
    print_table(header, rows(arguments.data, arguments.work))
