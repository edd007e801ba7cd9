"""Whisper with and without the logits processor, on recorded and on synthetic speech.

Each search is kept in WORK, so a run that was stopped goes on. It needs the extras `transformers`
and `speech`, and soundfile. The part `synthetic` also needs espeak-ng and lmplz.
"""

import functools
import itertools
import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rbmlm
from benchmarks.common.harness import parser_with_data, print_table, run
from benchmarks.speech.emissions import RATE, VOICES, speak, spoken_lines
from benchmarks.speech.searches import Clips, recogniser, search
from examples.transcribe import samples_of, transcript
from rbmlm_adapters.transformers import LogitsProcessor
from rbmlm_training import train

TEXTS = {
    "books": "speech/books.txt.bz2",
    "prompts": "speech/recorded/prompts/text.txt",
    "captions": "multi30k/train.en",
    "news": "ptb/train.txt.gz",
    "Kyoto": "kyoto/train.en.xz",
}
FITTING = {"librispeech": "books", "prompts": "prompts"}
BEAMS = 5, 1
WEIGHTS = 0.2, 0.4, 0.6, 0.9  # tried on the synthetic dev set
Rows = Iterator[list[object]]


class Bench:
    """One size of Whisper, with the models and the clips."""

    def __init__(self, size: str, data: Path, work: Path) -> None:
        self.size, self.data, self.work = size, data, work
        self.terms = list(rbmlm.read_lines(data / "speech/recorded/librispeech/terms.txt"))

    def guide(self, model: str | Path | None, **settings: Any) -> LogitsProcessor:
        """Return a processor, given a model's file or the name of its text."""
        path = self.work / f"{model}.rbm" if isinstance(model, str) else model
        if isinstance(model, str) and not path.exists():
            train(self.data / TEXTS[model], path, objective="likelihood")
        return LogitsProcessor(path, recogniser(self.size)[1].tokenizer, **settings)

    def maker(self, model: str | Path | None, **settings: Any) -> Any:
        return functools.partial(self.guide, model, **settings)

    def recorded(self, name: str) -> Clips:
        folder = self.data / "speech/recorded" / name
        lines = (line.split("\t") for line in rbmlm.read_lines(folder / "refs.tsv"))
        stems, references = zip(*lines, strict=True)
        files = [next(folder.glob(f"{stem}.*")) for stem in stems]
        hear = lambda number: samples_of(files[number])  # noqa: E731
        return Clips(self.size, references, hear, self.work / self.size / name)

    def spoken(self, part: str, lines: slice) -> Clips:
        texts = spoken_lines(self.data / f"multi30k/{part}.en")[lines]
        hear = lambda number: speak(texts[number], VOICES[number % len(VOICES)]) / 2**15  # noqa: E731
        return Clips(self.size, texts, hear, self.work / self.size / part)

    def more_terms(self) -> list[str]:
        """Return 1,000 terms: the list, and rare words of the books that no clip has."""
        text = itertools.islice(rbmlm.read_lines(self.data / TEXTS["books"]), 300_000)
        counts = Counter(word for line in text for word in line.split())
        taken = " ".join([*self.recorded("librispeech").references, *self.terms]).lower().split()
        rare = sorted({x for x, n in counts.items() if n <= 3 and x.isalpha()} - set(taken))
        drawn = np.random.default_rng(0).choice(rare, 1000 - len(self.terms), replace=False)
        return [*self.terms, *map(str.title, drawn)]


def wer(errors: np.ndarray) -> Any:
    return 100 * errors[..., 0].sum(-1) / errors[..., 1].sum(-1)


def compared(clips: Clips, texts: list[str], beams: int) -> list[str]:
    """Return the WER, and the ends of a 95% interval for its change from no model's."""
    errors, base = clips.errors(texts), clips.errors(clips.transcripts("none", beams))
    draws = np.random.default_rng(0).choice(len(texts), (10_000, len(texts)))
    ends = np.percentile(wer(errors[draws]) - wer(base[draws]), [2.5, 97.5])
    return [f"{wer(errors):.1f}", *(f"{end:+.1f}" for end in ends)]


def marks(texts: list[str]) -> list[int]:
    text = " ".join(texts)
    return [text.count(","), sum(map(str.isupper, text)), sum(map(str.isdigit, text))]


def models(bench: Bench) -> Rows:
    for beams, name in itertools.product(BEAMS, FITTING):
        clips = bench.recorded(name)
        for model in ("none", FITTING[name], "captions", "news", "Kyoto"):
            texts = clips.transcripts(model, beams, None if model == "none" else bench.maker(model))
            yield [beams, name, model, *compared(clips, texts, beams), *marks(texts)]


def terms(bench: Bench) -> Rows:
    clips, many = bench.recorded("librispeech"), bench.more_terms()
    short = ", ".join(bench.terms[::4])
    ways = {
        "none": (None, ""),
        "100 terms": (bench.maker(None, terms=bench.terms), ""),
        "1,000 terms": (bench.maker(None, terms=many), ""),
        "100 terms and the books' model": (bench.maker("books", terms=bench.terms), ""),
        "the prompt": (None, " ".join(bench.terms)),
        "a short prompt": (None, short),
        "100 terms and that prompt": (bench.maker(None, terms=bench.terms), short),
    }
    for beams, (name, way) in itertools.product(BEAMS, ways.items()):
        listed = set(map(str.lower, many if name == "1,000 terms" else bench.terms))
        texts = clips.transcripts(name, beams, *way)
        heard, said = (
            Counter((n, x) for n, y in enumerate(each) for x in re.findall(r"\w+", y.lower()))
            for each in (texts, clips.references)
        )
        counts = (said, heard & said, heard - said)
        found = [sum(n for (_, word), n in each.items() if word in listed) for each in counts]
        yield [beams, name, *found, *compared(clips, texts, beams), marks(texts)[0]]


def no_speech(bench: Bench) -> Rows:
    """Transcribe as the example does. The long file is 14 clips, with a pause of ten seconds."""
    clips, noise = bench.recorded("librispeech"), np.random.default_rng(0).normal(size=20 * RATE)
    parts = [*map(clips.hear, range(7)), np.zeros(10 * RATE), *map(clips.hear, range(7, 14))]
    sounds = {"silence": 0 * noise, "noise": 0.05 * noise, "long": np.concatenate(parts)}
    guides = {"none": None, "both": bench.guide("books", terms=bench.terms)}
    guides |= {"captions": bench.guide("captions")}
    for beams, (name, samples) in itertools.product(BEAMS, sounds.items()):
        for label, guide in guides.items():
            text = transcript(*recogniser(bench.size), samples, guide, beams, "en")
            words = text.lower().split()
            trigrams = list(zip(words, words[1:], words[2:], strict=False))
            yield [beams, name, label, len(text), len(trigrams) - len(set(trigrams))]


def times(bench: Bench) -> Rows:
    """Time the search alone. The sides take turns, and no processor sees a clip twice."""
    clips = bench.recorded("librispeech").encoded()[::4].split(1)
    for beams in BEAMS:
        sides = [None, bench.guide("books"), bench.guide("books", terms=bench.more_terms())]
        seconds = np.zeros((len(clips), len(sides)))
        for number, encoded in enumerate(clips):
            for side in np.roll(range(len(sides)), number):
                started = time.process_time()
                search(bench.size, encoded, beams, sides[side])
                seconds[number, side] = time.process_time() - started
        yield [beams, *(f"{statistics.median(x):.2f}" for x in (seconds / seconds[:, :1]).T[1:])]


def synthetic(bench: Bench) -> Rows:
    """Both models are of the captions. The weight is chosen on dev."""
    dev, test = bench.spoken("dev", slice(60)), bench.spoken("test", slice(200, 400))
    text = "\n".join([*spoken_lines(bench.data / TEXTS["captions"]), ""]).encode()
    (arpa := bench.work / "captions.arpa").write_bytes(run("lmplz", "-o4", "-S1G", stdin=text))
    beams = BEAMS[0]

    def guided(clips: Clips, name: str, weight: float) -> list[str]:
        make = bench.maker(arpa if name == "KenLM" else "captions", weight=weight)
        return clips.transcripts(f"{name}-{weight}", beams, make)

    yield ["none", "", *compared(test, test.transcripts("none", beams), beams)]
    for name in ("likelihood", "KenLM"):
        rates = {weight: wer(dev.errors(guided(dev, name, weight))) for weight in WEIGHTS}
        for weight in sorted({WEIGHTS[0], min(rates, key=rates.get)}):
            yield [name, weight, *compared(test, guided(test, name, weight), beams)]


def main() -> None:
    rate = ["WER", "95% low", "95% high"]
    parts = {
        "models": (models, ["beams", "clips", "model", *rate, "commas", "capitals", "digits"]),
        "terms": (terms, ["beams", "list", "spoken", "right", "false", *rate, "commas"]),
        "no-speech": (no_speech, ["beams", "sound", "guide", "characters", "repeated trigrams"]),
        "time": (times, ["beams", "time with a model", "time with 1,000 terms too"]),
        "synthetic": (synthetic, ["model", "weight", *rate]),
    }
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--sizes", nargs="+", default=["tiny", "base"])
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    benches = [Bench(size, arguments.data, arguments.work) for size in arguments.sizes]
    for rows, header in map(parts.get, arguments.parts):
        print_table(["Whisper", *header], ([x.size, *row] for x in benches for row in rows(x)))


if __name__ == "__main__":
    main()
