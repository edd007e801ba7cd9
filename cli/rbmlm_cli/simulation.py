"""A made-up n-best list, so that the demo can rerank with no decoder at hand."""

import random
from collections.abc import Iterator, Sequence

_HYPOTHESES = 20
_MOST_MISTAKES = 4
_NOISE = 1.5  # of the decoder's score, in mistakes


def simulated_list(
    references: Sequence[str], words: Sequence[str], generator: random.Random
) -> Iterator[str]:
    """Yield Moses' lines: each reference with random mistakes, ranked by a noisy count of them."""
    for number, reference in enumerate(references):
        scores: dict[str, float] = {}
        for _ in range(_HYPOTHESES):
            hypothesis, mistakes = reference.split(" "), generator.randint(0, _MOST_MISTAKES)
            for _ in range(mistakes):
                _add_mistake(hypothesis, generator.choice(words), generator)
            scores.setdefault(" ".join(hypothesis), generator.gauss(-mistakes, _NOISE))
        for text in sorted(scores, key=scores.__getitem__, reverse=True):
            escaped, score = text.replace("|", "&#124;"), f"{scores[text]:.3f}"
            yield f"{number} ||| {escaped} ||| Simulated0= {score} ||| {score}"


def _add_mistake(sentence: list[str], word: str, generator: random.Random) -> None:
    at = generator.randrange(len(sentence))
    pair = sentence[at : at + 2]
    swapped, replaced, added, dropped = pair[::-1], [word, *pair[1:]], [word, *pair], pair[1:]
    sentence[at : at + 2] = generator.choice([swapped, replaced, added, dropped or pair])
