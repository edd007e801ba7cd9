"""Learn the units of `--units sentencepiece` from the corpus."""

import base64
import io
import logging
import os
import random
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.limits import NOT_WORDS
from rbmlm.text.lines import split_words
from rbmlm.text.settings import TextSettings
from rbmlm.text.streams import source_name
from rbmlm.text.typography import in_plain_type
from rbmlm.text.units import CHAR, SENTENCEPIECE, WORD, uncut
from rbmlm_training.data.inputs import InputFiles
from rbmlm_training.data.word_files import marks_among
from rbmlm_training.options import CHAR_ORDER, DEFAULT_PIECES

_logger = logging.getLogger("rbmlm")

_SAMPLE_LINES = 200_000
_LINE_CHARACTERS = 1000  # SentencePiece skips a line of over 4,192 bytes


def with_units(given: Mapping[str, Any], files: InputFiles) -> dict[str, Any]:
    """Return a new model's settings, with its units' defaults and any SentencePiece model."""
    settings = dict(given)
    units, count = settings.get("units", WORD), settings.pop("piece_count", None)
    if count is not None and units != SENTENCEPIECE:
        raise InputError(f"--piece-count goes with --units {SENTENCEPIECE}")
    if units != WORD and (files.vocab or files.class_files or files.alignments):
        raise InputError(f"--vocab, --class-file and --alignments need --units {WORD}")
    if units != WORD:
        settings.setdefault("plain_typography", settings.get("unicode_form") != "none")
    if units == CHAR:
        return {"order": CHAR_ORDER, "spelling": False} | settings
    if units == SENTENCEPIECE and not settings.get("pieces"):
        words = TextSettings.among(settings | {"units": WORD, "plain_typography": False})
        sample = _sample(files)
        if settings["plain_typography"]:
            sample = list(map(in_plain_type, sample))
        settings["pieces"] = _learn(sample, words, count, files.corpus[0])
    return settings


def _sample(files: InputFiles) -> list[str]:
    """Draw lines evenly from all of the files, in one pass."""
    sample: list[str] = []
    generator = random.Random(0)
    for seen, line in enumerate(_short_lines(files)):
        if seen < _SAMPLE_LINES:
            sample.append(line)
        elif (index := generator.randrange(seen + 1)) < _SAMPLE_LINES:
            sample[index] = line
    return sample


def _short_lines(files: InputFiles) -> Iterator[str]:
    targets = [(path, files.format) for path in files.corpus]
    for path, form in targets + [(path, files.source_format) for path in files.source]:
        if path == "-" or not os.path.isfile(path):
            raise InputError(
                f"{source_name(path)}: --units {SENTENCEPIECE} reads the corpus twice, so it must "
                "be a file, and not a pipe"
            )
        blocks = form.read(
            path, files.encoding, skip_bad_bytes=files.skip_bad_bytes, needs_spaces=False
        )
        for block in blocks:
            yield from re.findall(
                rf"[^\n]{{1,{_LINE_CHARACTERS}}}", block.decode().replace("\r", "")
            )


def _learn(sample: list[str], words: TextSettings, count: int | None, corpus: PathLike) -> str:
    import sentencepiece  # few runs need it

    normalized = [words.normalize_sentence(uncut(line)) for line in sample]
    left_out = NOT_WORDS | marks_among(
        {word for line in normalized for word in line.split()}, words
    )
    lines = [" ".join(w for w in split_words(line) if w not in left_out) for line in normalized]
    if not any(lines):
        raise InputError(f"{source_name(corpus)}: the corpus is empty")
    # Each character is a piece, and must leave room for longer ones.
    count = count or max(DEFAULT_PIECES, len(set("".join(lines))) + DEFAULT_PIECES // 4)
    _logger.info("learning up to %s pieces", f"{count:,}")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=filter(None, lines),
            model_writer=model,
            vocab_size=count,
            hard_vocab_limit=False,
            normalization_rule_name="identity",  # the text settings have done that
            num_threads=4,  # fixed, since the result depends on it
            minloglevel=2,
        )
    except RuntimeError as error:
        cause = str(error).rpartition("] ")[2].partition(". Increase")[0]
        raise InputError(f"cannot learn {count:,} pieces ({cause}); raise --piece-count") from None
    return base64.b64encode(model.getvalue()).decode()
