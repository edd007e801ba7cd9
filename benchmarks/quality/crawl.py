"""How well perplexity finds one domain's lines in a crawl that is mixed from known parts."""

import base64
import random
import string
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import kenlm
import numpy as np
import sentencepiece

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

OTHER_DOMAINS = ["kyoto/{}.en", "speech/{}.ref", "ptb/{ptb}.txt.gz"]
OTHER_LANGUAGES = ["multi30k/{}.de", "kyoto/{}.ja"]
GENERAL_TEXT = {  # lines of each, in the proportions of the crawl
    "multi30k/train.en": 2000,
    "kyoto/train.en.xz": 2000,
    "speech/books.valid.txt": 2000,
    "ptb/train.txt.gz": 2000,
    "multi30k/train.de": 2000,
    "kyoto/train.ja.xz": 2000,
}
BOILERPLATE = [
    "copyright {year} {name} . all rights reserved .",
    "home | about us | contact | privacy policy | {name}",
    "click here to subscribe to the {name} newsletter",
    "posted by {name} on {year} at {number} : {number} , {number} comments",
    "this site uses cookies . learn more",
    "page {number} of {number} next »",
]

Ranker = Callable[[list[str]], np.ndarray]  # lower is better


def made_up(count: int, seed: int) -> dict[str, list[str]]:
    """Return lines of boilerplate, and of junk: URLs and hexadecimal numbers."""
    generator = random.Random(seed)

    def name() -> str:
        return "".join(generator.choices(string.ascii_lowercase, k=generator.randrange(4, 10)))

    def boilerplate() -> str:
        numbers = {"year": generator.randrange(1995, 2025), "number": generator.randrange(60)}
        return generator.choice(BOILERPLATE).format(name=name(), **numbers)

    urls = [f"https://www.{name()}.example/{name()}?id={n}" for n in range(count)]
    codes = [generator.randbytes(3 * generator.randrange(1, 9)).hex(" ", 3) for _ in range(count)]
    return {"boilerplate": [boilerplate() for _ in range(count)], "junk": urls + codes}


def shuffled(lines: list[str]) -> list[str]:
    """Put each line's words in a random order."""
    generator = random.Random(0)
    return [" ".join(generator.sample(words, len(words))) for words in map(str.split, lines)]


def crawl(data: Path, part: str) -> dict[str, list[str]]:
    """Return the lines of each kind, from the dev or the test texts."""

    def lines(*patterns: str) -> list[str]:
        names = (each.format(part, ptb=part.replace("dev", "valid")) for each in patterns)
        texts = (list(rbmlm.read_lines(data / name))[:1000] for name in names)
        return [line.lower().replace("<unk>", "") for text in texts for line in text]

    domain = lines("multi30k/{}.en")
    return {
        "domain": domain,
        "other domains": lines(*OTHER_DOMAINS),
        "other languages": lines(*OTHER_LANGUAGES),
        "shuffled": shuffled(domain[:500]),
        **made_up(200, seed=part == "test"),
    }


def general_text(data: Path) -> list[str]:
    """Return another sample of the same kinds, for the general model."""
    generator, lines = random.Random(0), []
    for name, count in GENERAL_TEXT.items():
        lines += generator.sample(list(rbmlm.read_lines(data / name)), count)
    lines += shuffled(lines[:1000]) + [x for kind in made_up(400, seed=2).values() for x in kind]
    return generator.sample([line.lower().replace("<unk>", "") for line in lines], len(lines))


def rankers(data: Path, work: Path, units: str) -> Iterator[tuple[str, Ranker]]:
    """Train both programs on the domain's text and on the general one."""
    models, totals = [], []
    for name in ("domain", "general"):
        text, ours, theirs = (work / f"crawl.{name}.{units}.{end}" for end in ("txt", "rbm", "bin"))
        if not theirs.exists():
            own = rbmlm.read_lines(data / "multi30k/train.en")
            text.write_bytes(join_lines(general_text(data) if name == "general" else list(own)))
            flags = "--objective", "likelihood", "--units", units, "--as-is"
            run(*RBMLM, "train", text, "-o", ours, *flags)
            kenlm_model(join_lines(_cut(ours, list(rbmlm.read_lines(text)))), theirs)
        models.append(ours)
        totals.append(
            lambda x, a=ours, b=theirs: np.array(list(map(kenlm.Model(str(b)).score, _cut(a, x))))
        )

    def terms(lines: list[str]) -> np.ndarray:
        return np.array([len(line.split()) + 1 for line in _cut(models[0], lines)])

    yield "KenLM", lambda lines: -totals[0](lines) / terms(lines)
    yield "rbmlm", rbmlm.DocumentScorer(models[0]).perplexities
    yield "KenLM, less a general one", lambda x: (totals[1](x) - totals[0](x)) / terms(x)
    yield "rbmlm `--against`", rbmlm.DocumentScorer(*models).perplexities


def _cut(model: Path, lines: list[str]) -> list[str]:
    if not (pieces := rbmlm.load(model).info.text.pieces):
        return lines
    cutter = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(pieces))
    return list(map(" ".join, cutter.encode(lines, out_type=str)))


def judged(values: np.ndarray, kinds: np.ndarray) -> list[str]:
    """Return the precision at the true share, what else is kept, and where the junk ranks."""
    kept = kinds[np.argsort(values, kind="stable")[: (kinds == "domain").sum()]]
    others, junk = values[kinds == "other domains"], values[kinds == "junk"]
    return [
        f"{np.mean(kept == 'domain'):.1%}",
        *(str((kept == each).sum()) for each in ("shuffled", "junk")),
        f"{np.mean(others > np.median(junk)):.1%}; {np.mean(others > junk.min()):.1%}",
    ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    parser.add_argument("--part", choices=["dev", "test"], default="test")
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary"):
        sys.exit(1)
    parts = crawl(arguments.data, arguments.part)
    lines = [line for part in parts.values() for line in part]
    kinds = np.repeat(list(parts), list(map(len, parts.values())))
    header = ["units", "model", "precision", "shuffled kept", "junk kept"]
    with scratch():
        print_table(
            [*header, "other domains below the median junk; below the best"],
            (
                [units, name, *judged(rank(lines), kinds)]
                for units in ("word", "sentencepiece")
                for name, rank in rankers(arguments.data, arguments.work, units)
            ),
        )


if __name__ == "__main__":
    main()
