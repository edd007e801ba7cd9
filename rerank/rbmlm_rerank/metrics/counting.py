"""Count a hypothesis's n-gram matches or edits. `kernels.metrics` turns their sums into scores."""

import functools
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from rbmlm.text.unspaced import characters_of

METRICS = {"bleu": "BLEU", "chrf": "chrF", "wer": "WER", "cer": "CER"}  # with their printed names
Counter = Callable[[str], Sequence[int]]


def counters(metric: str, tokenize: str, lowercase: bool) -> Callable[[Sequence[str]], Counter]:
    """Return a function that takes a sentence's references, and gives a counter of hypotheses."""
    cut = tokenizer(tokenize)
    makers: dict[str, Callable[..., Counter]] = {
        "bleu": functools.partial(_bleu_counter, tokenize=tokenize),
        "chrf": _chrf_counter,
        "wer": functools.partial(_edit_counter, units_of=lambda text: cut(text).split()),
        "cer": functools.partial(_edit_counter, units_of=characters_of),
    }

    def normal_form(text: str) -> str:
        return unicodedata.normalize("NFC", text.lower() if lowercase else text)

    def counter_for(references: Sequence[str]) -> Counter:
        count = makers[metric](list(map(normal_form, references)))
        return lambda text: count(normal_form(text))

    return counter_for


def tokenizer(name: str) -> Callable[[str], str]:
    """Return sacrebleu's tokeniser of that name, which puts spaces between a text's tokens."""
    from sacrebleu.metrics.bleu import BLEU

    cut: Callable[[str], str] = BLEU(tokenize=name).tokenizer
    return cut


def _bleu_counter(references: Sequence[str], tokenize: str) -> Counter:
    from sacrebleu.metrics.bleu import BLEU

    # As a corpus of one sentence, so that sacrebleu counts the references only once.
    bleu = BLEU(tokenize=tokenize, force=True, references=[[each] for each in references])

    def count(text: str) -> list[int]:
        score = bleu.corpus_score([text], None)
        return [score.sys_len, score.ref_len, *score.counts, *score.totals]

    return count


def _chrf_counter(references: Sequence[str]) -> Counter:
    from sacrebleu.metrics.chrf import CHRF
    from sacrebleu.metrics.helpers import extract_all_char_ngrams

    chrf = CHRF()
    ngrams_of: Any = functools.partial(extract_all_char_ngrams, max_order=chrf.char_order)
    known = {reference: ngrams_of(reference) for reference in references}

    def count(text: str) -> list[int]:
        closest = references[0]
        if len(known) > 1:
            closest = max(known, key=lambda each: chrf.sentence_score(text, [each]).score)
        statistics = []
        for found, wanted in zip(ngrams_of(text), known[closest], strict=True):
            # sacrebleu leaves out an order for which the reference is too short.
            statistics += [found.total() * bool(wanted), wanted.total(), (found & wanted).total()]
        return statistics

    return count


def _edit_counter(references: Sequence[str], units_of: Callable[[str], Sequence[Any]]) -> Counter:
    from rapidfuzz.distance import Levenshtein

    split = list(map(units_of, references))
    return lambda text: min(
        (Levenshtein.distance(units_of(text), each), len(each)) for each in split
    )
