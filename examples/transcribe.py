"""Transcribe audio files with Whisper, guided by a list of your terms and a model of your text.

    pip install ".[transformers]" soundfile
    python examples/transcribe.py none first.wav second.flac --terms terms.txt
    rbmlm train train.en -o lm.rbm --objective likelihood
    python examples/transcribe.py lm.rbm first.wav second.flac

It prints each file's name, a tab and the transcript. The files may have any length and sample rate.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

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


def transcript(
    whisper: Any, processor: Any, samples: np.ndarray, guide: Any, beams: int, language: str | None
) -> str:
    """Return the text of some sound. `guide` is a `LogitsProcessor`, or None."""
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
        logits_processor=[guide] if guide else None,
        num_beams=beams,
        language=language,
        return_timestamps=is_long,  # Whisper needs them to move its window
    )
    return processor.decode(tokens[0], skip_special_tokens=True).strip()


def new_parser(about: str | None) -> argparse.ArgumentParser:
    """Return a parser of the arguments that choose_weight.py takes too."""
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--terms", metavar="FILE", help="a word or phrase on each line")
    parser.add_argument("--whisper", default="openai/whisper-small", help="a name or a folder")
    parser.add_argument("--language", help="such as en (default: Whisper detects it)")
    parser.add_argument("--beams", type=int, default=5)
    return parser


def terms_in(path: str | None) -> list[str]:
    """Return the lines of the terms file, if there is one."""
    return list(rbmlm.read_lines(path)) if path else []


def run(job: Callable[[argparse.Namespace], None], parser: argparse.ArgumentParser) -> None:
    """Do a job, and end with a plain message if a file cannot be used."""
    try:
        job(parser.parse_intermixed_args())
    except (OSError, rbmlm.RbmlmError) as error:
        sys.exit(str(error))


def transcribe(arguments: argparse.Namespace) -> None:
    """Print the transcript of each file."""
    terms, processor = terms_in(arguments.terms), AutoProcessor.from_pretrained(arguments.whisper)
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    weights = {name: given[name] for name in ("weight", "term_weight") if name in given}
    model = None if arguments.model == "none" else arguments.model
    guide = LogitsProcessor(model, processor.tokenizer, terms=terms, **weights)
    whisper = WhisperForConditionalGeneration.from_pretrained(arguments.whisper)
    for path in arguments.audio:
        search = guide, arguments.beams, arguments.language
        print(path, transcript(whisper, processor, samples_of(path), *search), sep="\t")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("model", help="a model's file, or `none` to use the terms alone")
    parser.add_argument("audio", nargs="+")
    parser.add_argument("--weight", type=float, help="of the model; choose_weight.py finds it")
    parser.add_argument("--term-weight", type=float, help="of the terms")
    run(transcribe, parser)


if __name__ == "__main__":
    main()
