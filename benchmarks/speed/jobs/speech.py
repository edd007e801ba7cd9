"""CTC decoders on recorded speech. Each round is a new process, which decodes each clip once."""

import functools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common.harness import run
from benchmarks.reranking.tasks import Bench
from benchmarks.speech import ctc
from benchmarks.speed.jobs.inputs import Inputs
from benchmarks.speed.jobs.timing import Job, Timer
from rbmlm import load

MAKERS = {"pyctcdecode": ctc.pyctcdecode_maker, "flashlight": ctc.flashlight_maker}
SMALL_CLIPS, WEIGHT, WORD_BONUS = 10, 0.5, 1.5


def write_emissions(folder: Path, path: Path) -> None:
    """Let wav2vec2 listen to all the recorded clips."""
    from benchmarks.speech.emissions import Listener
    from examples.transcribe import samples_of

    listener = Listener()
    files = sorted(x for x in folder.glob("*/*") if x.suffix not in (".tsv", ".txt"))
    path.with_suffix(".json").write_text(json.dumps(listener.labels))
    np.savez(path, *(listener.emission(samples_of(file)) for file in files))


def in_ctc_decoders(inputs: Inputs) -> Iterator[Job]:
    books, emissions = Bench("speech", inputs.data, inputs.work), inputs.work / "recorded.npz"
    if not emissions.exists():
        write_emissions(inputs.data / "speech/recorded", emissions)
    letters = set("".join(json.loads(emissions.with_suffix(".json").read_text())[4:]))
    known = load(books.model("likelihood.8")).vocabulary()
    words = inputs.file("words", [word for word in known if letters.issuperset(word)])

    def timer(decoder: str, kind: str, clips: int) -> Timer:
        arguments = decoder, kind, books.model(kind), words, emissions, clips
        return lambda: float(run(sys.executable, "-m", __name__, *arguments))

    def timers(decoder: str, is_large: bool) -> tuple[Timer, Timer]:
        clips = len(np.load(emissions)) if is_large else SMALL_CLIPS
        return timer(decoder, "likelihood.8", clips), timer(decoder, ctc.KENLM, clips)

    for decoder in MAKERS:
        yield Job(f"the {decoder} adapter", "KenLM in it", functools.partial(timers, decoder))


def main(decoder: str, kind: str, model: str, words: str, emissions: str, clips: str) -> None:
    """Print the CPU seconds of a new decoder's first clips."""
    labels = json.loads(Path(emissions).with_suffix(".json").read_text())
    make = MAKERS[decoder](kind, Path(model), labels, Path(words).read_text().split())
    decode, stored = make(WEIGHT, WORD_BONUS), list(np.load(emissions).values())
    started = time.process_time()
    for emission in stored[: int(clips)]:
        decode(emission)
    print(time.process_time() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
