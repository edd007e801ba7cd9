"""Judge a list's hypotheses against references: BLEU and chrF by sacrebleu, and error rates."""

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence

import numpy as np

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.progress import progress_bar
from rbmlm_rerank.lists.nbest import NBestList, check_joined
from rbmlm_rerank.lists.normalizing import normalizer
from rbmlm_rerank.metrics import mismatches
from rbmlm_rerank.metrics.counting import METRICS, counters
from rbmlm_rerank.metrics.references import (
    References,
    as_plain_words,
    columns_in_memory,
    read_references,
)
from rbmlm_rerank.metrics.statistics import Statistics

_logger = logging.getLogger("rbmlm")


class Judge:
    """A list with its references and a metric, ready for `tune` and `Ranking.compare`.

    Args:
        nbest: The list. If its format has `normalize`, both sides are normalised.
        references: A file, several files, or `References` in memory.
        metric: "bleu", "chrf", "wer" or "cer".
        tokenize: sacrebleu's tokeniser, for BLEU and WER. By default there is none, and it is an
            error if only one side is tokenised; "none" accepts that.
        lowercase: Whether to ignore case. By default case counts, and it is an error if the two
            sides are cased differently; False accepts that.
        encoding: The encoding of the files.
        num_refs: The most references that a line may hold, separated by tabs. By default, all
            lines must hold the same number.
        partial: Whether to skip references whose ids the list lacks, instead of refusing them.
        trust_references: Whether to accept references that look like those of other sentences.

    Attributes:
        nbest: The list.
        metric: The metric's name.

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
        if metric not in METRICS:
            raise InputError(f"the metric must be one of {', '.join(METRICS)}, not {metric}")
        self.nbest, self.metric = nbest, metric
        self.tokenize, self.lowercase = tokenize or "none", bool(lowercase)
        if isinstance(references, References):
            columns = columns_in_memory(references, nbest)
        else:
            paths = [references] if isinstance(references, str | os.PathLike) else references
            columns = read_references(paths, nbest, encoding, num_refs, partial)
        columns = [as_plain_words(column, nbest) for column in columns]
        check_joined(nbest, "the metric counts words")
        if nbest.form.normalize:
            for column in columns if nbest.form.normalize == "speech" else ():
                mismatches.check_english(column)
            normal = functools.cache(normalizer(nbest.form.normalize))
            nbest = dataclasses.replace(nbest, texts=list(map(normal, nbest.texts)))
            columns = [each._replace(texts=list(map(normal, each.texts))) for each in columns]
        if metric in ("chrf", "cer") and self.tokenize != "none":
            _logger.warning("--tokenize has no effect on --metric %s", metric)
        for column in columns:
            if metric in ("bleu", "wer"):
                mismatches.check_word_breaks(column, nbest, metric, self.tokenize)
            if not trust_references:
                mismatches.check_sentences(column, nbest)
            if metric == "wer" and tokenize is None and not nbest.form.normalize:
                mismatches.check_plain_words(column, nbest)
            if lowercase is None:
                mismatches.check_case(column, nbest)
            if metric in ("bleu", "wer") and tokenize is None:
                mismatches.check_punctuation(column, nbest)
        counter_for = counters(metric, self.tokenize, self.lowercase)
        rows, empty, numbers = [], [], range(nbest.sentences)
        for sentence in progress_bar(len(numbers), " sentences", about="judging", iterable=numbers):
            alternatives = [column.texts[sentence] for column in columns]
            count = counter_for([*filter(None, alternatives)] or [""])
            counted = {text: count(text) for text in set(nbest.hypotheses(sentence))}
            rows += [counted[text] for text in nbest.hypotheses(sentence)]
            empty.append(count(""))
        self.statistics = Statistics(metric, nbest.starts, np.array(rows + empty, np.int32))
