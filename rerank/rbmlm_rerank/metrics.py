"""Judge a list's hypotheses against references: BLEU and chrF by sacrebleu, and error rates."""

import copy
import logging
import os
from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import Doubles, Flags, Longs
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm_rerank import mismatches
from rbmlm_rerank.counting import counters
from rbmlm_rerank.kernels.metrics import BLEU, CHRF, WER, qualities
from rbmlm_rerank.nbest import NBestList
from rbmlm_rerank.progress import Progress
from rbmlm_rerank.references import References, plain, read_references

_logger = logging.getLogger("rbmlm")

_CODES = {"bleu": BLEU, "chrf": CHRF, "wer": WER, "cer": WER}
_ORACLE_PASSES = 3


class Judge:
    """The statistics of every hypothesis of a list, under one metric.

    A choice of hypotheses is an array with one for each sentence; -1 counts as empty output.

    Args:
        nbest: The list.
        references: A file, several files, or `References` in memory.
        metric: "bleu", "chrf", "wer" or "cer".
        tokenize: sacrebleu's tokeniser, for BLEU and WER. By default there is none, and it is an
            error if only one side is tokenised; "none" accepts that.
        lowercase: Whether to ignore case. By default case counts, and it is an error if the two
            sides are cased differently; False accepts that.
        encoding: Of the files.
        num_refs: The most references on a line, separated by tabs. By default, as many as all have.
        partial: Whether the references may have ids that the list lacks, which are left out.
        trust_references: Whether to accept references that look like those of other sentences.

    Raises:
        InputError: If the references do not fit the list, or the metric does not fit the text.
    """

    def __init__(
        self,
        nbest: NBestList,
        references: PathLike | Sequence[PathLike] | References,
        metric: str = "bleu",
        *,
        tokenize: str | None = None,
        lowercase: bool | None = None,
        encoding: str = "utf-8",
        num_refs: int | None = None,
        partial: bool = False,
        trust_references: bool = False,
    ) -> None:
        if metric not in _CODES:
            raise InputError(f"the metric must be one of {', '.join(_CODES)}, not {metric}")
        self.nbest, self.metric, self.code = nbest, metric, _CODES[metric]
        self.tokenize, self.lowercase = tokenize or "none", bool(lowercase)
        if not isinstance(references, References):
            paths = [references] if isinstance(references, str | os.PathLike) else references
            columns = read_references(paths, nbest, encoding, num_refs, partial)
        elif len(references.texts) == nbest.sentences:
            columns = references.columns()
        else:
            raise InputError(
                f"there are {nbest.sentences} sentences, but references for {len(references.texts)}"
            )
        columns = [plain(column, nbest) for column in columns]
        nbest.check_joined("the metric counts words")
        if metric in ("chrf", "cer") and self.tokenize != "none":
            _logger.warning("--tokenize has no effect on --metric %s", metric)
        for column in columns:
            if metric in ("bleu", "wer"):
                mismatches.check_word_breaks(column, nbest, metric, self.tokenize)
            if not trust_references:
                mismatches.check_sentences(column, nbest)
            if lowercase is None:
                mismatches.check_case(column, nbest)
            if metric in ("bleu", "wer") and tokenize is None:
                mismatches.check_punctuation(column, nbest)
        counter_for = counters(metric, self.tokenize, self.lowercase)
        rows, empty, progress = [], [], Progress("judging sentence", nbest.sentences)
        for sentence in range(nbest.sentences):
            alternatives = [column.texts[sentence] for column in columns]
            count, texts = (
                counter_for([*filter(None, alternatives)] or [""]),
                nbest.hypotheses(sentence),
            )
            counted = {text: count(text) for text in {*texts}}
            rows += [counted[text] for text in texts]
            empty.append(count(""))
            progress.advance()
        # The rows after the hypotheses' are each sentence's empty output.
        self.statistics = np.array(rows + empty, np.int32)

    def select(self, sentences: Flags) -> "Judge":
        """Return a judge of the sentences whose flag is set."""
        part = copy.copy(self)
        part.nbest = self.nbest.select(sentences)
        part.statistics = self.statistics[np.concatenate([sentences[self.nbest.owners], sentences])]
        return part

    def rows(self, choice: Longs) -> Longs:
        """Return the statistics of a choice, [sentences, statistics]."""
        fallback = len(self.nbest.texts) + np.arange(len(choice))
        return self.statistics[np.where(choice < 0, fallback, choice)].astype(np.int64)

    def qualities(self, sums: Longs | Doubles) -> Doubles:
        """Return a score for each row of summed statistics, negated if lower is better."""
        scores = np.empty(len(sums))
        qualities(self.code, sums, scores)
        return scores

    def quality(self, choice: Longs) -> float:
        """Return the corpus score of a choice, negated if lower is better."""
        return float(self.qualities(self.rows(choice).sum(axis=0, keepdims=True))[0])

    def score(self, choice: Longs) -> float:
        """Return the corpus score of a choice, in percent."""
        return abs(self.quality(choice))

    def first_choice(self) -> Longs:
        """Return the decoder's own choice."""
        return np.where(np.diff(self.nbest.starts) > 0, self.nbest.starts[:-1], -1)

    def oracle(self) -> Longs:
        """Return about the best choice that the list allows, by greedy ascent."""
        choice, starts = self.first_choice(), self.nbest.starts
        sums = self.rows(choice).sum(axis=0)
        for sentence in np.tile(np.flatnonzero(choice >= 0), _ORACLE_PASSES):
            options = (
                sums
                - self.statistics[choice[sentence]]
                + self.statistics[starts[sentence] : starts[sentence + 1]]
            )
            best = self.qualities(options).argmax()
            choice[sentence], sums = starts[sentence] + best, options[best]
        return choice

    def bootstrap(self, choices: Sequence[Longs], samples: int = 1000, seed: int = 1) -> Doubles:
        """Return each choice's quality on the same resampled sentences, [choices, samples]."""
        generator, size = np.random.default_rng(seed), self.nbest.sentences
        rows = np.stack([self.rows(choice) for choice in choices])
        sums = [
            np.bincount(generator.integers(size, size=size), minlength=size) @ rows
            for _ in range(samples)
        ]
        return self.qualities(np.concatenate(sums)).reshape(samples, len(choices)).T
