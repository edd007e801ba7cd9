"""Transcribe audio files with Whisper, guided by a model of your own text.

    pip install ".[transformers]" soundfile
    rbmlm train train.en -o lm.rbm --objective likelihood
    python examples/transcribe.py lm.rbm first.wav second.flac

It prints each file's name, a tab and the transcript. The files may have any length and sample rate.
"""

import argparse
import sys

import numpy as np
import soundfile
from scipy.signal import resample_poly
from transformers import AutoProcessor, WhisperForConditionalGeneration

import rbmlm
from rbmlm_adapters.transformers import LogitsProcessor

RATE = 16_000
WINDOW = 30 * RATE  # what Whisper hears at a time


def samples_of(path: str) -> np.ndarray:
    """Return a file's sound in one channel, at Whisper's sample rate."""
    with open(path, "rb") as file:
        try:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            sys.exit(f"{path}: {error.error_string}")
    return resample_poly(channels.mean(axis=1), RATE, rate)


def transcribe(arguments: argparse.Namespace) -> None:
    """Print the transcript of each file."""
    processor = AutoProcessor.from_pretrained(arguments.whisper)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    weights = {name: given[name] for name in ("weight", "word_bonus") if name in given}
    guide = LogitsProcessor(arguments.model, processor.tokenizer, **weights)
    whisper = WhisperForConditionalGeneration.from_pretrained(arguments.whisper)
    for path in arguments.audio:
        samples = samples_of(path)
        is_long = len(samples) > WINDOW
        features = processor(
            samples,
            sampling_rate=RATE,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        )
        tokens = whisper.generate(
            **features,
            logits_processor=[guide],
            num_beams=arguments.beams,
            language=arguments.language,
            return_timestamps=is_long,  # Whisper needs them to move its window
        )
        print(path, processor.decode(tokens[0], skip_special_tokens=True).strip(), sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("audio", nargs="+")
    parser.add_argument("--whisper", default="openai/whisper-small", help="a name or a folder")
    parser.add_argument("--language", help="such as en (default: Whisper detects it)")
    parser.add_argument("--beams", type=int, default=5)
    parser.add_argument("--weight", type=float, help="of the model's score")
    parser.add_argument("--word-bonus", type=float)
    try:
        transcribe(parser.parse_args())
    except (OSError, rbmlm.RbmlmError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
