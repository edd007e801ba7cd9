"""Evaluate a model on a text, exactly: each word against the whole vocabulary."""

import dataclasses
import functools
import math
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rbmlm.analysis.next_words import log_sums, next_word_scores, next_word_windows
from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources
from rbmlm.arrays import Doubles, Ints
from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.kernels.gaps import score_candidates
from rbmlm.limits import BOS, EOS, RESERVED_WORDS, UNK, UNKNOWN_SPELLINGS
from rbmlm.loading import load
from rbmlm.mixing.kenlm_files import is_kenlm
from rbmlm.mixing.word_scorer import WordScorer
from rbmlm.model import Model
from rbmlm.scoring.engine import Engine
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.storage.mixture_file import is_mixture
from rbmlm.storage.model_file import read_model
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.translations import read_translations
from rbmlm.tables.vocabulary import Encoded
from rbmlm.text.lines import split_words
from rbmlm.text.settings import TextSettings
from rbmlm.text.streams import source_name
from rbmlm_records.opening import RecordReader
from rbmlm_records.source_files import read_with_sources
from rbmlm_training.data.vocabulary import Vocabulary
from rbmlm_training.data.word_files import marks_among

_Figures: TypeAlias = "defaultdict[str, array[float]]"  # by name, one for each word

_MISSING = -1
_WORDS_PER_TASK = 16
# By default a likelihood model guesses so many words, as far as it tries no more candidates in all.
_CLOZE_WORDS, _CLOZE_CANDIDATES = 1000, 20_000_000
# An unknown word is one of this many that share the probability of `<unk>`. The number is the same
# for every model, so a model cannot gain by leaving a word out of its vocabulary.
_UNKNOWN_WORDS = 10_000_000


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured. A figure that does not apply to the model is None.

    Unknown words are skipped, except in the two figures `including_oov`. Only those can compare
    models with different vocabularies.

    Attributes:
        cloze_accuracy: The share of words that are guessed right from the words on both sides.
            None for a model that reads a source.
        pseudo_perplexity: The exponential of those words' mean negative log probability.
        oov_rate: The share of the words that are unknown.
        words: The number of words in the text.
        skipped_words: The number of unknown words.
        cloze_words: The number of words that were guessed.
        perplexity: A likelihood model's perplexity, normalised in each history.
        log_z_mean: The mean of log Z, where Z is the sum of a likelihood model's probabilities for
            the next word. It is 0 if they sum to 1. None for factored text.
        log_z_std: The standard deviation of log Z.
        perplexity_including_oov: `perplexity`, with unknown words counted.
        pseudo_perplexity_including_oov: `pseudo_perplexity`, with unknown words counted, for a
            model that has no perplexity.
    """

    cloze_accuracy: float | None
    pseudo_perplexity: float | None
    oov_rate: float
    words: int
    skipped_words: int
    cloze_words: int
    perplexity: float | None
    log_z_mean: float | None
    log_z_std: float | None
    perplexity_including_oov: float | None
    pseudo_perplexity_including_oov: float | None


def evaluate(
    model: Model | Scorer | PathLike,
    path: PathLike,
    *,
    encoding: str = "utf-8",
    threads: int | None = None,
    cloze_words: int | None = None,
    source: PathLike | None = None,
    alignments: PathLike | None = None,
    field: str | None = None,
    column: int | str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    as_is: bool = False,
    skip_bad_lines: bool = False,
) -> Evaluation:
    """Evaluate a model on a text file, as `rbmlm eval` does.

    A literal `<unk>` in the text is not skipped as unknown. It is scored as "some rare word".

    Args:
        model: A trained model, a loaded one, or a file that `rbmlm.load` opens. A mixture or a
            KenLM model gets no cloze test.
        path: The text, with a sentence on each line.
        encoding: The encoding of files that have no byte order mark.
        threads: How many threads to use. By default, one for each usable core.
        cloze_words: Guess only this many known words, from the start of the text. By default all,
            or up to 1,000 for a likelihood model. A model that reads a source guesses none.
        source: The file that the text translates, for a model that reads a source.
        alignments: A file of alignment links between the two. By default, the model aligns them.
        field: Read the file as JSON lines or Parquet, and take the text from this field.
        column: Read the file as a table, and take the text from this column, as for `train`.
        delimiter: The character between a table's columns, as for `train`.
        header: Whether a table has a header, as for `train`.
        as_is: Read lines as text, whatever format they seem to have.
        skip_bad_lines: Leave out broken records, and lines with bad bytes, rather than fail.

    Returns:
        The figures, each computed exactly over the whole vocabulary.

    Raises:
        InputError: If a file cannot be read, the text has no known word, or `source` is missing or
            does not fit the model.
        ModelError: If the model's file is missing or damaged.
    """
    reader = RecordReader(field, column, encoding, skip_bad_lines, as_is, delimiter, header)
    if isinstance(model, str | os.PathLike) and (is_mixture(model) or is_kenlm(model)):
        model = load(model)
    if isinstance(model, WordScorer):
        if source:
            raise InputError("a KenLM model or a mixture has no use for a source")
        return _evaluate_words(model, reader.sentence_blocks(path), source_name(path), threads)
    if isinstance(model, LocalScorer):
        model = model.path
    elif isinstance(model, Scorer):
        raise InputError("evaluation needs the model's file, and not a server")
    model = model if isinstance(model, Model) else read_model(model)
    folded = FoldedModel.from_model(_with_unk_as_one_event(model))
    likelihood = model.formula.is_probability
    affordable = min(_CLOZE_WORDS, 1 + _CLOZE_CANDIDATES // len(model.vocabularies[0]))
    to_guess = cloze_words or (affordable if likelihood else math.inf)
    blocks: Iterable[tuple[bytes, Sources | None]]
    if source:
        blocks, to_guess = read_with_sources(reader, path, source, alignments), 0
        folded.source_side()
    else:
        blocks = ((block, None) for block in reader.sentence_blocks(path))
        folded.check_needs_no_source()
    words = skipped = 0
    figures: _Figures = defaultdict(lambda: array("d"))
    settings = model.reading_settings()
    source_settings = model.source.window.reading_settings() if model.source else settings
    guess = functools.partial(_guess, folded)
    predict = functools.partial(_predict, folded, _unseen_words_boost(model))
    with ThreadPoolExecutor(threads or usable_cores()) as pool:
        for block, sources in blocks:
            lines = _with_literal_unk(settings.normalize(block).decode(), model).encode()
            ids, lengths, _ = encoded = folded.encode(lines, missing=_MISSING)
            sentences = np.split(ids.reshape(-1, folded.factors), np.cumsum(lengths)[:-1])
            words += int(lengths.sum())
            skipped += int(np.count_nonzero(ids[:: folded.factors] == _MISSING))
            if (left := to_guess - len(figures["cloze"])) > 0:
                gaps = folded.windows_from(sentences, 2 * folded.order - 1, ends=False)
                known = gaps[:, _nth_id(folded)] != _MISSING
                wanted = (np.cumsum(known) <= left) & (known | (not likelihood))
                known, (right, loss) = known[wanted], _in_tasks(pool, guess, gaps[wanted], 2)
                figures["right"].extend(right[known])
                figures["cloze"].extend(loss[known])
                if not likelihood:
                    figures["cloze_with_oov"].extend(loss + ~known * math.log(_UNKNOWN_WORDS))
            if likelihood:
                source_windows = _source_windows(folded, source_settings, encoded, sources)
                windows = next_word_windows(folded, sentences, source_windows)
                known = windows[:, _nth_id(folded)] != _MISSING
                loss, open_loss, log_z = _in_tasks(pool, predict, windows, 3)
                figures["loss"].extend(loss[known])
                figures["loss_with_oov"].extend(open_loss + ~known * math.log(_UNKNOWN_WORDS))
                # With several factors, one field's sum is the probability of the others, and not 1.
                if folded.factors == 1:
                    figures["log_z"].extend(log_z[known])
    return _summary(figures, source_name(path), words, skipped)


def _summary(figures: _Figures, name: str, words: int, skipped: int) -> Evaluation:
    """A figure that was measured for no word gives None."""
    if words == skipped:
        cause = "none of its words is in the model's vocabulary" if words else "it is empty"
        raise InputError(f"{name}: nothing to evaluate: {cause}")
    return Evaluation(
        cloze_accuracy=float(np.mean(figures["right"])) if figures["right"] else None,
        pseudo_perplexity=_perplexity(figures["cloze"]),
        oov_rate=skipped / words,
        words=words,
        skipped_words=skipped,
        cloze_words=len(figures["cloze"]),
        perplexity=_perplexity(figures["loss"]),
        log_z_mean=float(np.mean(figures["log_z"])) if figures["log_z"] else None,
        log_z_std=float(np.std(figures["log_z"])) if figures["log_z"] else None,
        perplexity_including_oov=_perplexity(figures["loss_with_oov"]),
        pseudo_perplexity_including_oov=_perplexity(figures["cloze_with_oov"]),
    )


def _evaluate_words(
    model: WordScorer, blocks: Iterable[bytes], name: str, threads: int | None
) -> Evaluation:
    """A mixture's Z is the weighted sum of its members', and a KenLM model's is 1.

    With unknown words counted, each member spreads its `<unk>` over all the words that it lacks.
    """
    boosts = {engine: _loaded_unseen_boost(read_model(engine.path)) for engine in model.engines}
    words = skipped = 0
    figures: _Figures = defaultdict(lambda: array("d"))
    with ThreadPoolExecutor(threads or usable_cores()) as pool:
        for block in filter(None, blocks):
            terms, unknown, lengths = model.word_scores(block, True, True)
            lines = model.info.text.normalize(block).decode().split("\n")
            is_mark = [word in UNKNOWN_SPELLINGS for line in lines for word in split_words(line)]
            ends, sums, open_terms = np.cumsum(lengths), np.ones(len(terms)), []
            for member, weight in model.weighted_members():
                scores = member.score_lines(block, details=True)
                logs = scores.ngram_scores
                for engine in member.engines:  # which a KenLM model lacks
                    _, loss, log_z = _predictions(pool, engine, boosts[engine], block)
                    logs, sums = -loss, sums + weight * np.expm1(log_z)
                is_lacked = np.insert(scores.unknown_flags & ~np.array(is_mark, bool), ends, False)
                open_terms.append(math.log(weight) + logs - is_lacked * math.log(_UNKNOWN_WORDS))
            known = ~np.insert(unknown, ends, False)
            figures["loss"].extend((np.log(sums) - terms)[known])
            figures["loss_with_oov"].extend(-np.logaddexp.reduce(open_terms))
            figures["log_z"].extend(np.log(sums)[known])
            words, skipped = words + len(unknown), skipped + int(unknown.sum())
    return _summary(figures, name, words, skipped)


def _loaded_unseen_boost(model: Model) -> float:
    """Like `_unseen_words_boost`, without `_with_unk_as_one_event` before it."""
    as_one_event = _unk_offset(model, model.counts[0][UNK]) - float(model.offsets[0][UNK, -1])
    return as_one_event + _unseen_words_boost(model)


def _predictions(
    pool: ThreadPoolExecutor, engine: Engine, unseen_boost: float, lines: bytes
) -> Doubles:
    """Return what `_predict` does, for each word and each line's end."""
    folded, (ids, lengths, _) = engine.folded, engine.encode_lines(lines)
    windows = next_word_windows(folded, np.split(ids[:, None], np.cumsum(lengths)[:-1]), None)
    return _in_tasks(pool, functools.partial(_predict, folded, unseen_boost), windows, 3)


def _perplexity(losses: Sequence[float]) -> float | None:
    return math.exp(min(float(np.mean(losses)), 700)) if losses else None


def _with_literal_unk(lines: str, model: Model) -> str:
    """Write `<unk>` for each other mark of an unknown word, also in a token's first field."""
    word = re.compile(r"(?<!\S)[^\s|]+" if model.text.factors else r"\S+")
    marks = marks_among(set(word.findall(lines)), model.text).difference(model.vocabularies[0])
    return word.sub(lambda found: RESERVED_WORDS[UNK] if found[0] in marks else found[0], lines)


def _with_unk_as_one_event(model: Model) -> Model:
    """Return the model without the penalty on `<unk>` for being one particular rare word.

    In evaluation, `<unk>` is the event "some rare word", whichever word that is.
    """
    if model.formula.is_probability:
        offsets = [part.copy() for part in model.offsets]
        offsets[0][UNK, -1] = _unk_offset(model, model.counts[0][UNK])
    else:
        offsets = [np.zeros_like(part) for part in model.offsets]
        # A word that shares <unk>'s weights is one particular word, so it keeps its penalty.
        units = Vocabulary.of(model, 0).units
        shared = 1 + np.flatnonzero(units[1:] == UNK)
        offsets[0][shared] = model.offsets[0][shared] - model.offsets[0][units.argmax()]
    return dataclasses.replace(model, offsets=offsets)


def _unseen_words_boost(model: Model) -> float:
    """Return what to add to the score of `<unk>`, so that it covers unseen words too.

    By the Good-Turing estimate, the share of unseen words in new text equals the share of words
    that occur once in the training text.
    """
    counts = model.counts[0]
    outside = counts[UNK] + np.count_nonzero(counts[EOS + 1 :] == 1)
    return _unk_offset(model, max(outside, 1)) - _unk_offset(model, counts[UNK])


def _unk_offset(model: Model, count: int) -> float:
    """Return the offset that `<unk>` would have with this count, or its own if the count is 0."""
    offsets = model.offsets[0][:, -1]
    if not count:
        return float(offsets[UNK])
    return float(offsets[EOS] + math.log(count / max(model.counts[0][EOS], 1)))


def _source_windows(
    folded: FoldedModel, settings: TextSettings, encoded: Encoded, sources: Sources | None
) -> Ints | None:
    if not (sources and folded.source):
        return None
    encoded = encoded._replace(ids=np.maximum(encoded.ids, UNK))
    return read_translations(folded, settings, encoded, sources).windows(folded.source.ahead)


def _in_tasks(
    pool: ThreadPoolExecutor, work: Callable[[Ints], Doubles], windows: Ints, figures: int
) -> Doubles:
    """Apply `work` to the windows in parallel, with unknown words as `<unk>`.

    The result is [figures, windows]. The tasks are words rather than sentences, so that even one
    long line keeps all cores busy.
    """
    starts = range(_WORDS_PER_TASK, len(windows), _WORDS_PER_TASK)
    tasks = np.split(np.maximum(windows, UNK), starts) if len(windows) else []
    return np.hstack([np.empty((figures, 0)), *pool.map(work, tasks)])


def _guess(folded: FoldedModel, gaps: Ints) -> Doubles:
    """Return whether the middle word of each window is guessed right, and its −log p."""
    (_, context), scores = folded.gap_scratch(), np.empty((len(gaps), folded.first_rows[1]))
    for gap, candidates in zip(gaps, scores, strict=True):
        score_candidates(folded.tables, gap.copy(), context, candidates)
    scores[:, [BOS, EOS]] = -np.inf
    truths = gaps[:, _nth_id(folded)]
    true_scores = scores[np.arange(len(gaps)), truths]
    return np.array([scores.argmax(axis=1) == truths, log_sums(scores) - true_scores])


def _predict(folded: FoldedModel, unseen_boost: float, windows: Ints) -> Doubles:
    """Return each last word's −log p; the same where `<unk>` covers unseen words; and log Z."""
    scores = next_word_scores(folded, windows)
    truths = np.arange(len(windows)), windows[:, _nth_id(folded)]
    unk = scores[:, UNK].astype(np.float64)
    true_scores, log_z = scores[truths], log_sums(np.minimum(scores, 0))
    scores[:, UNK] = -np.inf
    others = log_sums(scores)
    loss = np.logaddexp(others, unk) - true_scores
    boosted = true_scores + unseen_boost * (truths[1] == UNK)
    return np.array([loss, np.logaddexp(others, unk + unseen_boost) - boosted, log_z])


def _nth_id(folded: FoldedModel) -> int:
    return (folded.order - 1) * folded.factors
