"""Evaluate a model on a text, exactly: each word against the whole vocabulary."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from rbmlm.analysis.next_words import log_sums, next_word_scores, next_word_windows
from rbmlm.api.source_files import read_with_sources
from rbmlm.api.sources import Sources
from rbmlm.arrays import Doubles, Ints
from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.limits import EOS, RESERVED_WORDS, UNK
from rbmlm.model import Model
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.storage.model_file import read_model
from rbmlm.tables.folded_model import Encoded, FoldedModel
from rbmlm.tables.translations import read_translations
from rbmlm.text.reader import read_blocks
from rbmlm.text.settings import TextSettings
from rbmlm.text.streams import source_name
from rbmlm_training.data.vocabulary import Lexicon
from rbmlm_training.data.word_files import marks_among
from rbmlm_training.kernels.cloze import guess_words

_MISSING = -1
_WORDS_PER_TASK = 16
_LIKELIHOOD_CLOZE_WORDS = 1000
# An unknown word is one of so many that share the probability of `<unk>`. The number is the same
# for every model, so a model cannot gain by leaving a word out of its vocabulary.
_UNKNOWN_WORDS = 10_000_000


@dataclass(frozen=True)
class Evaluation:
    """Pseudo-perplexity is exp of the mean negative log probability of a word given the rest.

    `perplexity` and the figures after it are for likelihood models. Z is the sum of the model's own
    probabilities for the next word, so log Z is 0 where they sum to 1. Perplexities are normalised.

    Unknown words are skipped, except in the figures `including_oov`. Only those compare models
    with different vocabularies.
    """

    cloze_accuracy: float | None  # these two are None for a model that reads the source
    pseudo_perplexity: float | None
    oov_rate: float
    words: int
    skipped_words: int
    cloze_words: int = 0  # how many words the first two figures are from
    perplexity: float | None = None
    log_z_mean: float | None = None
    log_z_std: float | None = None
    perplexity_including_oov: float | None = None
    pseudo_perplexity_including_oov: float | None = None  # in its place, for any other model


@dataclass
class _Mean:
    """The mean of values that come in batches."""

    total: float = 0.0
    count: int = 0

    def add(self, values: Doubles) -> None:
        self.total += float(values.sum())
        self.count += len(values)

    def mean(self) -> float:
        return self.total / self.count

    def perplexity(self) -> float | None:
        """Take the values as negative log probabilities."""
        return math.exp(min(self.mean(), 700)) if self.count else None


def evaluate(
    model: Model | LocalScorer | PathLike,
    path: PathLike,
    *,
    encoding: str = "utf-8",
    threads: int | None = None,
    cloze_words: int | None = None,
    source: PathLike | None = None,
    alignments: PathLike | None = None,
) -> Evaluation:
    """Evaluate a model, or a model's file, on a text file.

    A literal `<unk>` is not an unknown word: it is guessed, as "some rare word".
    Only the first `cloze_words` known words are guessed from both sides: by default all, or 1,000
    under a likelihood model. A model that reads the `source` guesses none.
    """
    if not isinstance(model, Model):
        model = read_model(model.path if isinstance(model, LocalScorer) else model)
    folded = FoldedModel.from_model(_with_unk_as_one_event(model))
    likelihood = model.formula.is_probability
    to_guess = cloze_words or (_LIKELIHOOD_CLOZE_WORDS if likelihood else math.inf)
    blocks: Iterable[tuple[bytes, Sources | None]]
    if source:
        blocks, to_guess = read_with_sources(path, source, alignments, encoding), 0
        folded.source_side()
    else:
        blocks = ((block, None) for block in read_blocks(path, encoding))
        folded.check_needs_no_source()
    words = skipped = 0
    hits, cloze, cloze_with_oov = _Mean(), _Mean(), _Mean()
    losses, losses_with_oov, log_z, log_z_squared = _Mean(), _Mean(), _Mean(), _Mean()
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
            if cloze.count < to_guess:
                places = folded.windows_from(sentences, 2 * folded.order - 1, ends=False)
                known = places[:, _nth_id(folded)] != _MISSING
                wanted = (np.cumsum(known) <= to_guess - cloze.count) & (known | (not likelihood))
                known, (right, loss) = known[wanted], _in_tasks(pool, guess, places[wanted], 2)
                hits.add(right[known])
                cloze.add(loss[known])
                cloze_with_oov.add(loss + ~known * math.log(_UNKNOWN_WORDS))
            if likelihood:
                beside = _source_windows(folded, source_settings, encoded, sources)
                windows = next_word_windows(folded, sentences, beside)
                known = windows[:, _nth_id(folded)] != _MISSING
                loss, open_loss, sums = _in_tasks(pool, predict, windows, 3)
                losses.add(loss[known])
                losses_with_oov.add(open_loss + ~known * math.log(_UNKNOWN_WORDS))
                log_z.add(sums[known])
                log_z_squared.add(sums[known] ** 2)
    if words == skipped:
        cause = "none of its words is in the model's vocabulary" if words else "it is empty"
        raise InputError(f"{source_name(path)}: nothing to evaluate: {cause}")
    # With several factors, the sum over one field is the probability of the others, and not 1.
    has_log_z = likelihood and folded.factors == 1
    return Evaluation(
        cloze_accuracy=hits.mean() if hits.count else None,
        pseudo_perplexity=cloze.perplexity(),
        oov_rate=skipped / words,
        words=words,
        skipped_words=skipped,
        cloze_words=cloze.count,
        perplexity=losses.perplexity(),
        log_z_mean=log_z.mean() if has_log_z else None,
        log_z_std=max(log_z_squared.mean() - log_z.mean() ** 2, 0) ** 0.5 if has_log_z else None,
        perplexity_including_oov=losses_with_oov.perplexity(),
        pseudo_perplexity_including_oov=None if likelihood else cloze_with_oov.perplexity(),
    )


def _with_literal_unk(lines: str, model: Model) -> str:
    """Write `<unk>` for each other mark of an unknown word, also in a token's first field."""
    word = re.compile(r"(?<!\S)[^\s|]+" if model.text.factors else r"\S+")
    marks = marks_among(set(word.findall(lines)), model.text).difference(model.vocabularies[0])
    return word.sub(lambda found: RESERVED_WORDS[UNK] if found[0] in marks else found[0], lines)


def _with_unk_as_one_event(model: Model) -> Model:
    """Here `<unk>` is the event "some rare word", so it does not pay for which word that is."""
    if model.formula.is_probability:
        offsets = [part.copy() for part in model.offsets]
        offsets[0][UNK, -1] = _unk_offset(model, model.counts[0][UNK])
    else:
        offsets = [np.zeros_like(part) for part in model.offsets]
        # Words that share <unk>'s weights are each one rare word, and still pay.
        units = Lexicon.of(model, 0).units
        shared = 1 + np.flatnonzero(units[1:] == UNK)
        offsets[0][shared] = model.offsets[0][shared] - model.offsets[0][units.argmax()]
    return dataclasses.replace(model, offsets=offsets)


def _unseen_words_boost(model: Model) -> float:
    """Return what to add to the score of the event `<unk>`, so that it covers unseen words too.

    By Good-Turing, new text has as many of those as the training text had words that it saw once.
    """
    counts = model.counts[0]
    outside = counts[UNK] + np.count_nonzero(counts[EOS + 1 :] == 1)
    return _unk_offset(model, max(outside, 1)) - _unk_offset(model, counts[UNK])


def _unk_offset(model: Model, count: int) -> float:
    """Return a likelihood model's offset for `<unk>` as a word of this count, or with 0 its own."""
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
    """Return the figures of each window, [figures, windows]. Unknown words become `<unk>`.

    It shares out words rather than sentences, so that even one long line keeps all cores busy.
    """
    starts = range(_WORDS_PER_TASK, len(windows), _WORDS_PER_TASK)
    tasks = np.split(np.maximum(windows, UNK), starts) if len(windows) else []
    return np.hstack([np.empty((figures, 0)), *pool.map(work, tasks)])


def _guess(folded: FoldedModel, places: Ints) -> Doubles:
    """Return whether each middle word is guessed right, and its −log p."""
    scratch, middle = (*folded.gap_scratch(), np.empty(folded.first_rows[1])), _nth_id(folded)
    results = [guess_words(folded.tables, each, each[middle:][:1], *scratch) for each in places]
    return np.array(results, np.float64).T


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
