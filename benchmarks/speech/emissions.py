"""Make CTC emissions for ctc.py: espeak-ng speaks Multi30K's captions, and wav2vec2 listens.

It needs espeak-ng, torch, transformers and scipy.
"""

import io
import json
import re
import wave
from pathlib import Path

import numpy as np

from benchmarks.common.harness import parser_with_data, run

RECOGNISER = "facebook/wav2vec2-base-960h"
VOICES = ("en-us", "en-gb", "en-us+f3", "en-gb-x-rp+m3")
RATE = 16_000


def spoken_lines(path: Path) -> list[str]:
    """Return a file's lines as a recogniser writes them. Those with digits are left out."""
    text = path.read_text().replace(" &apos;", "'").replace("&quot;", "").replace("&amp;", "and")
    lines = (line for line in text.splitlines() if not re.search(r"\d", line))
    return [" ".join(re.findall(r"[a-z]+(?:'[a-z]+)?", line)) for line in lines]


def speak(text: str, voice: str) -> np.ndarray:
    """Return the samples of a sentence."""
    from scipy.signal import resample_poly

    with wave.open(io.BytesIO(run("espeak-ng", "--stdout", "-v", voice, text))) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
        return resample_poly(samples.astype(np.float32), RATE, sound.getframerate())


class Listener:
    """The recogniser."""

    def __init__(self) -> None:
        from transformers import AutoModelForCTC, AutoProcessor

        self._processor = AutoProcessor.from_pretrained(RECOGNISER)
        self._model = AutoModelForCTC.from_pretrained(RECOGNISER).requires_grad_(False)
        numbers = range(self._model.config.vocab_size)
        self.labels = list(map(str.lower, self._processor.tokenizer.convert_ids_to_tokens(numbers)))

    def emission(self, samples: np.ndarray) -> np.ndarray:
        """Return each frame's log probabilities."""
        given = self._processor(samples, sampling_rate=RATE, return_tensors="pt")
        return self._model(**given).logits[0].log_softmax(1).numpy()


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--dev", type=int, default=60, help="sentences")
    parser.add_argument("--test", type=int, default=200, help="sentences")
    arguments = parser.parse_args()
    listener = Listener()
    arguments.work.mkdir(exist_ok=True)
    (arguments.work / "labels.json").write_text(json.dumps(listener.labels))
    for part in ("dev", "test"):
        lines = spoken_lines(arguments.data / f"multi30k/{part}.en")[: getattr(arguments, part)]
        sounds = (speak(line, VOICES[number % len(VOICES)]) for number, line in enumerate(lines))
        emissions = map(listener.emission, sounds)
        np.savez(arguments.work / f"{part}.npz", *emissions, references=lines)


if __name__ == "__main__":
    main()
