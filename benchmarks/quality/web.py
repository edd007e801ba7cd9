"""How well each measure tells good web pages from bad ones, by people's labels."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import fasttext
import kenlm
import numpy as np
from sklearn.metrics import roc_auc_score

import rbmlm
from benchmarks.common.harness import (
    RBMLM,
    have,
    kenlm_model,
    parser_with_data,
    print_table,
    run,
    scratch,
)
from rbmlm.text.lines import join_lines
from rbmlm.text.unspaced import UNSPACED

LANGUAGES = ["en", "zh", "is", "ru", "fa", "es", "cs"]
RECIPE = "--objective", "likelihood", "--units", "sentencepiece"
KEPT_SHARE = 0.3
_WORD = re.compile(
    rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+"
)  # a Chinese one has about two characters
DISGUISES: dict[str, Callable[[str], str]] = {
    "upper-cased": str.upper,
    "with 200 dots at the end": lambda text: f"{text} {'.' * 200}",
    "with dots after each line": lambda text: f"{text}\n".replace("\n", "...\n"),
    "with lines of dots": lambda text: text + "\n. . . . . . . . . . . ." * 3,
}
JUNK: dict[str, Callable[[str], str]] = {
    "the first word": lambda text: _WORD.findall(text)[0],
    "the first two words": lambda text: " ".join(_WORD.findall(text)[:2]),
    "the first 20 characters, 50 times": lambda text: f"{text[:20]} " * 50,
    "the first 100 characters, 10 times": lambda text: f"{text[:100]}\n" * 10,
    "the whole page, 3 times": lambda text: f"{text}\n" * 3,
}


class Language:
    """One language's labelled pages, and the recipe's model of its reference text."""

    def __init__(self, data: Path, work: Path, name: str) -> None:
        self.name, self._data, self._work = name, data / "web", work
        self.pages, self.good = self.column("labelled"), np.array(self.column("labelled", "good"))
        self.model = self.trained("reference")
        self.scorer = rbmlm.DocumentScorer(self.model)

    def column(self, part: str, field: str = "text") -> list:
        lines = rbmlm.read_lines(self._data / f"{self.name}.{part}.jsonl.xz")
        return [json.loads(line)[field] for line in lines]

    def trained(self, part: str) -> rbmlm.Scorer:
        full, small = (self._work / f"web.{self.name}.{part}{end}" for end in (".rbm", ".8.rbm"))
        if not small.exists():
            flags = "--field", "text", *RECIPE
            run(*RBMLM, "train", self._data / f"{self.name}.{part}.jsonl.xz", "-o", full, *flags)
            run(*RBMLM, "quantize", full, "-o", small)
        return rbmlm.load(small)

    def pieces(self, text: str) -> list[str]:
        return list(filter(None, (" ".join(self.model.words_of(x)) for x in text.split("\n"))))

    def by_kenlm(self) -> rbmlm.DocumentScores:
        """Return the pages' scores under a 5-gram of the same pieces."""
        lines = [line for text in self.column("reference") for line in self.pieces(text)]
        text = join_lines(lines).replace(b"<unk>", b"")  # lmplz reserves it
        model = kenlm.Model(str(kenlm_model(text, self._work / f"web.{self.name}.kenlm", 5)))
        totals = [math.log(10) * sum(map(model.score, self.pieces(x))) for x in self.pages]
        ours = self.model.score_documents(self.pages)
        return ours._replace(sums=ours.sums._replace(totals=np.array(totals)))

    def by_fasttext(self, others: list[str], pages: list[str]) -> np.ndarray:
        """Train on the reference text against other pages, and return how unlike it `pages` are."""

        def line(text: str) -> str:
            return " ".join(self.pieces(text))

        lines = [f"__label__good {line(x)}" for x in self.column("reference")]
        lines += [f"__label__other {line(x)}" for x in others]
        np.random.default_rng(0).shuffle(lines)
        (path := self._work / "web.fasttext.txt").write_bytes(join_lines(lines))
        options = {"epoch": 25, "lr": 0.5, "wordNgrams": 2, "bucket": 200_000, "thread": 1}
        model = fasttext.train_supervised(str(path), verbose=0, **options)
        good, other = model.get_output_matrix()[np.argsort(model.labels)]
        return np.array([model.get_sentence_vector(line(x)) @ (other - good) for x in pages])

    def measures(self) -> dict[str, np.ndarray]:
        """Return each page's badness by each method."""
        theirs, classifier = self.by_kenlm(), np.empty(len(self.pages))
        for half in (0, 1):  # the other half stands for a sample of the crawl, with no labels
            classifier[half::2] = self.by_fasttext(self.pages[1 - half :: 2], self.pages[half::2])
        return {
            "rbmlm, bits": self.scorer.bits(self.pages),
            "rbmlm, perplexity": self.scorer.perplexities(self.pages),
            "KenLM, bits": theirs.bits(),
            "KenLM, perplexity": theirs.sums.log_perplexities(),
            "fastText": classifier,
        }

    def areas(self, badness: np.ndarray) -> np.ndarray:
        """Return the area under the ROC curve, and then that of 1,000 bootstrap samples."""
        samples = np.random.default_rng(0).integers(len(badness), size=(1000, len(badness)))
        samples = [np.arange(len(badness)), *samples]
        return np.array([roc_auc_score(self.good[each], -badness[each]) for each in samples])


def with_interval(areas: np.ndarray) -> list[str]:
    return [f"{each:.3f}" for each in (areas[0], *np.percentile(areas[1:], [2.5, 97.5]))]


def compare(languages: list[Language]) -> None:
    areas = {
        each.name: {method: each.areas(values) for method, values in each.measures().items()}
        for each in languages
    }
    methods = list(areas[languages[0].name])
    areas["mean"] = {x: np.mean([own[x] for own in areas.values()], axis=0) for x in methods}
    print_table(
        ["pages", methods[0], "95% low", "95% high", *methods[1:]],
        (
            [name, *with_interval(own[methods[0]]), *(f"{own[x][0]:.3f}" for x in methods[1:])]
            for name, own in areas.items()
        ),
    )
    mean = areas["mean"]
    print_table(
        ["rbmlm's bits against", "gain in the mean", "95% low", "95% high"],
        ([each, *with_interval(mean[methods[0]] - mean[each])] for each in methods[1:]),
    )


def against_bad_pages(language: Language) -> Iterator[list[str]]:
    pages, scorer = language.pages, rbmlm.DocumentScorer(language.model, language.trained("bad"))
    for name, badness in {
        "rbmlm, with no bad pages": language.scorer.bits(pages),
        "rbmlm, `--against` their model": scorer.bits(pages),
        "fastText": language.by_fasttext(language.column("bad"), pages),
    }.items():
        yield [name, *with_interval(language.areas(badness))]


def passing(languages: list[Language]) -> Iterator[list[object]]:
    """Count the bad pages that a disguise gets past the cut, and the junk made from any page."""
    for name, change in (DISGUISES | JUNK).items():
        tried, passed = 0, np.zeros(2, np.int64)
        for each in languages:
            chosen = ~each.good if name in DISGUISES else np.ones_like(each.good)
            tried += chosen.sum()
            for at, measure in enumerate((each.scorer.bits, each.scorer.perplexities)):
                cut = np.quantile(before := measure(each.pages), KEPT_SHARE)
                is_new = before > cut if name in DISGUISES else True
                passed[at] += (chosen & is_new & (measure(map(change, each.pages)) <= cut)).sum()
        yield [name, tried, *passed]


def by_amount(language: Language, folder: Path) -> Iterator[list[object]]:
    """Train on more and more of the reference text."""
    texts = language.column("reference")
    for count in (len(texts) // 64, len(texts) // 16, len(texts) // 4, len(texts)):
        (folder / "part").write_bytes(join_lines(part := texts[:count]))
        run(*RBMLM, "train", folder / "part", "-o", folder / "part.rbm", *RECIPE, "--as-is")
        bits = rbmlm.DocumentScorer(folder / "part.rbm").bits(language.pages)
        words = sum(len(each.split()) for each in part)
        yield [language.name, f"{words:,}", f"{roc_auc_score(language.good, -bits):.3f}"]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary"):
        sys.exit(1)
    with scratch() as folder:
        languages = {name: Language(arguments.data, arguments.work, name) for name in LANGUAGES}
        compare(list(languages.values()))
        print_table(["method", "AUC", "95% low", "95% high"], against_bad_pages(languages["is"]))
        print_table(
            ["page", "tried", "passed by bits", "passed by perplexity"],
            passing(list(languages.values())),
        )
        print_table(
            ["pages", "words of reference text", "AUC"],
            (row for name in ("en", "ru") for row in by_amount(languages[name], folder)),
        )


if __name__ == "__main__":
    main()
