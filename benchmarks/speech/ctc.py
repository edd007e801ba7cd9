"""CTC beam search in pyctcdecode and flashlight, beside a KenLM of the same text.

Run `emissions` first. The weights of each pair of decoder and model are chosen on dev.
"""

import functools
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from benchmarks.common.harness import (
    kenlm_model,
    parser_with_data,
    print_table,
    scratch,
)
from benchmarks.speech.emissions import spoken_lines
from rbmlm_training import train

Decode = Callable[[np.ndarray], str]
KENLM = "KenLM"
SPACE, BLANK = "|", 0


def pyctcdecode_maker(name: str, path: Path, labels: list[str], words: list[str]) -> Any:
    """Return a function from the two weights to a decoder with the library's default beam."""
    import pyctcdecode

    from rbmlm_adapters import pyctcdecode as ours

    decoder = (pyctcdecode if name == KENLM else ours).build_ctcdecoder(labels, str(path), words)

    def make(weight: float, bonus: float) -> Decode:
        decoder.reset_params(alpha=weight, beta=bonus)
        return decoder.decode

    return make


def flashlight_maker(name: str, path: Path, labels: list[str], words: list[str]) -> Any:
    """The same for the lexicon decoder, which is set up as torchaudio does by default."""
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    from rbmlm_adapters.flashlight import LanguageModel

    dictionary, space = Dictionary([*words, "<unk>"]), labels.index(SPACE)
    model = (KenLM if name == KENLM else LanguageModel)(str(path), dictionary)
    trie, start = fl.Trie(len(labels), space), model.start(False)
    for number, word in enumerate(words):
        trie.insert([*map(labels.index, word), space], number, model.score(start, number)[1])
    trie.smear(fl.SmearingMode.MAX)

    def make(weight: float, bonus: float) -> Decode:
        options = fl.LexiconDecoderOptions(
            50, len(labels), 50, weight * np.log(10), bonus, -np.inf, 0, False, fl.CriterionType.CTC
        )
        decoder = fl.LexiconDecoder(options, trie, model, space, BLANK, len(words), [], False)

        def decode(emission: np.ndarray) -> str:
            best = decoder.decode(emission.ctypes.data, *emission.shape)[0]
            return " ".join(words[number] for number in best.words if number >= 0)

        return decode

    return make


class Speech:
    """Some sentences' emissions and references."""

    def __init__(self, path: Path) -> None:
        stored = np.load(path)
        self.references = [line.split() for line in stored["references"]]
        self.emissions = [stored[f"arr_{number}"] for number in range(len(self.references))]

    def errors(self, decode: Decode) -> np.ndarray:
        """Return each sentence's word errors, in percent of all the words."""
        heard = (decode(emission).split() for emission in self.emissions)
        counts = np.array(list(map(Levenshtein.distance, heard, self.references)))
        return 100 * counts / sum(map(len, self.references))


def tuned(make: Callable[[float, float], Decode], dev: Speech) -> tuple[float, float]:
    """Hill-climb on a grid of weights and word bonuses, until no neighbour is better."""
    error = functools.cache(lambda point: dev.errors(make(*point)).sum())
    best, before = (1.0, 1.0), None
    while best != before:
        before, (weight, bonus) = best, best
        near = [(weight + step / 4, bonus) for step in (-1, 1)]
        near += [(weight, bonus + 1.5 * step) for step in (-1, 1)]
        best = min([best, *near], key=error)
    return best


def rows(work: Path, models: dict[str, Path], words: list[str]) -> Iterator[list[str]]:
    """Yield each decoder's results with each model."""
    labels = json.loads((work / "labels.json").read_text())
    dev, test = Speech(work / "dev.npz"), Speech(work / "test.npz")

    def greedy(emission: np.ndarray) -> str:
        runs = itertools.groupby(emission.argmax(axis=1))
        return "".join(labels[label] for label, _ in runs if label != BLANK).replace(SPACE, " ")

    yield [
        "none",
        "none",
        f"{dev.errors(greedy).sum():.2f}",
        f"{test.errors(greedy).sum():.2f}",
        "",
    ]
    draws = np.random.default_rng(0).choice(len(test.references), (1000, len(test.references)))
    for decoder, maker in (("pyctcdecode", pyctcdecode_maker), ("flashlight", flashlight_maker)):
        makers = {name: maker(name, path, labels, words) for name, path in models.items()}
        decodes = {name: make(*tuned(make, dev)) for name, make in makers.items()}
        errors = {name: test.errors(decode) for name, decode in decodes.items()}
        for name, decode in decodes.items():
            low, high = np.percentile((errors[name] - errors[KENLM])[draws].sum(1), [2.5, 97.5])
            yield [
                *(decoder, name, f"{dev.errors(decode).sum():.2f}", f"{errors[name].sum():.2f}"),
                "" if name == KENLM else f"{low:+.2f} to {high:+.2f}",
            ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    work, lines = arguments.work, spoken_lines(arguments.data / "multi30k/train.en")
    models = {name: work / f"spoken.{name}" for name in (KENLM, "likelihood", "sentence")}
    with scratch():
        for name, path in models.items():
            if name == KENLM:
                kenlm_model("\n".join([*lines, ""]).encode(), path)
            elif not path.exists():
                train(sentences=lines, output=path, objective=name)
        header = ["decoder", "model", "dev WER", "test WER", "minus KenLM's, 95% interval"]
        print_table(header, rows(work, models, sorted(set(" ".join(lines).split()))))


if __name__ == "__main__":
    main()
