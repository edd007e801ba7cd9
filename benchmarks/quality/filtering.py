"""How well the score per word tells corrupted sentences from clean ones, beside KenLM."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

import kenlm
import numpy as np
from sklearn.metrics import roc_auc_score

import rbmlm
from benchmarks.common.harness import kenlm_model, parser_with_data, print_table, scratch
from rbmlm_training import train

# Each returns the replacement for two neighbouring words, given a random word of the text.
FAULTS: dict[str, Callable[[str, str, str], list[str]]] = {
    "two words swapped": lambda left, right, _: [right, left],
    "a word repeated": lambda left, right, _: [left, left, right],
    "a word dropped": lambda _, right, __: [right],
    "a word replaced": lambda _, right, other: [other, right],
}


def spoiled(clean: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each fault's name, and the sentences with one such fault each."""
    generator, all_words = random.Random(0), " ".join(clean).split()
    for name, fault in FAULTS.items():
        sentences = [line.split() for line in clean]
        for words in sentences:
            at = generator.randrange(len(words) - 1)
            words[at : at + 2] = fault(*words[at : at + 2], generator.choice(all_words))
        yield name, list(map(" ".join, sentences))


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--part", default="test", choices=["dev", "test"])
    arguments = parser.parse_args()
    corpus = arguments.data / "multi30k/train.en"
    clean = corpus.with_name(f"{arguments.part}.en").read_text().splitlines()
    with scratch() as folder:
        peer = kenlm.Model(str(kenlm_model(corpus.read_bytes(), folder / "lm")))
        measures = {
            "KenLM": lambda lines: [peer.score(each) / (len(each.split()) + 1) for each in lines]
        }
        for objective in ("sentence", "likelihood"):
            if not (path := arguments.work / f"filtering.{objective}").exists():
                train(corpus, path, objective=objective)
            scorer = rbmlm.load(path)
            measures[objective] = lambda lines, s=scorer: (
                -rbmlm.DocumentScorer(s).log_perplexities(lines)
            )
        is_clean = np.repeat([True, False], len(clean))
        rows = (
            [
                name,
                *(
                    f"{roc_auc_score(is_clean, each(clean + bad)):.2f}"
                    for each in measures.values()
                ),
            ]
            for name, bad in spoiled(clean)
        )
        print_table(["fault", *measures], rows)


if __name__ == "__main__":
    main()
