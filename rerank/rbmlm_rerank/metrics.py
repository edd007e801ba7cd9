"""Judge a list's hypotheses against references: BLEU and chrF by sacrebleu, and word error rate."""

import os
from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm.compat.aliases import released_names
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm_rerank.counting import counters
from rbmlm_rerank.kernels.metrics import BLEU, CHRF, WER, qualities
from rbmlm_rerank.nbest import NBestList
from rbmlm_rerank.progress import Progress

__getattr__ = released_names(__name__)

_CODES = {"bleu": BLEU, "chrf": CHRF, "wer": WER}
_ORACLE_PASSES = 3


class Judge:
    """The statistics of every hypothesis of a list. `tokenize` is sacrebleu's, for BLEU.

    A choice of hypotheses is an array with one for each sentence; -1 counts as empty output.
    """

    def __init__(
        self,
        nbest: NBestList,
        references: PathLike | Sequence[PathLike],
        metric: str = "bleu",
        *,
        tokenize: str = "none",
        lowercase: bool = False,
        encoding: str = "utf-8",
    ) -> None:
        if metric not in _CODES:
            raise InputError(f"the metric must be one of {', '.join(_CODES)}, not {metric}")
        self.nbest, self.metric, self.code = nbest, metric, _CODES[metric]
        paths = [references] if isinstance(references, str | os.PathLike) else references
        streams = [_read_references(path, nbest, encoding) for path in paths]
        counter_for = counters(metric, tokenize, lowercase)
        rows, empty, progress = [], [], Progress("judging sentence", nbest.sentences)
        for sentence, alternatives in enumerate(zip(*streams, strict=True)):
            count = counter_for(alternatives)
            texts = nbest.texts[nbest.starts[sentence] : nbest.starts[sentence + 1]]
            counted = {text: count(text) for text in {*texts}}
            rows += [counted[text] for text in texts]
            empty.append(count(""))
            progress.advance()
        # The rows after the hypotheses' are each sentence's empty output.
        self.statistics = np.array(rows + empty, np.int32)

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


def _read_references(path: PathLike, nbest: NBestList, encoding: str) -> list[str]:
    name, lines = source_name(path), list(read_lines(path, encoding))
    if nbest.keys is not None:
        keyed = {
            fields[0]: "".join(fields[1:]) for line in lines if (fields := line.split(None, 1))
        }
        missing = [number for number, key in enumerate(nbest.keys) if key not in keyed]
        if not missing:
            return [keyed[key] for key in nbest.keys]
        if len(missing) < len(nbest.keys) or len(lines) != len(nbest.keys):
            raise InputError(
                f"{nbest.name}, line {nbest.line_numbers[nbest.starts[missing[0]]]}: "
                f"{name} has no line that starts with {nbest.keys[missing[0]]}"
            )
    while len(lines) > nbest.sentences and not lines[-1].strip():
        lines.pop()
    if len(lines) < nbest.sentences:
        beyond = min(int(nbest.starts[len(lines)]), len(nbest.texts) - 1)
        raise InputError(
            f"{nbest.name}, line {nbest.line_numbers[beyond]}: "
            f"id {max(len(lines), nbest.owners[beyond])} "
            f"has no reference: {name} has only {len(lines)} lines, and ids count from 0"
        )
    if len(lines) > nbest.sentences:
        raise InputError(
            f"{name}, line {nbest.sentences + 1}: there are {len(lines)} references, but the last "
            f"id of {nbest.name} is {nbest.sentences - 1}; if they belong together and the last "
            f"sentences have no hypothesis, pass --sentences {len(lines)}"
        )
    return lines
