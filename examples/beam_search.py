"""Put a bag of words in order, by beam search on the decoder calls.

python examples/beam_search.py MODEL horse a rides man a .
python examples/beam_search.py localhost:50051 horse a rides man a .
"""

import os
import sys

import rbmlm
from rbmlm_client import Client


def best_order(scorer: rbmlm.Scorer, words: list[str], beam: int = 20) -> tuple[float, str]:
    """Return the best score that the search finds, and its sentence."""
    decoder = scorer.decoder()
    # Recombination: of hypotheses with the same state and the same words left, keep the best.
    stack = {(decoder.begin(), tuple(sorted(words))): (0.0, "")}
    for _ in words:
        kept = sorted(stack, key=stack.__getitem__, reverse=True)[:beam]
        moves = [(state, left, at) for state, left in kept for at in range(len(left))]
        steps = decoder.extend((state, left[at]) for state, left, at in moves)  # one batch
        grown: dict[tuple[rbmlm.State, tuple[str, ...]], tuple[float, str]] = {}
        for (state, left, at), step in zip(moves, steps, strict=True):
            score, text = stack[state, left]
            key, entry = (
                (step.state, left[:at] + left[at + 1 :]),
                (score + step.score, f"{text} {left[at]}"),
            )
            grown[key] = max(grown.get(key, entry), entry)
        stack = grown
    endings = decoder.end(state for state, _ in stack)
    return max(
        (score + ending, text.strip())
        for (score, text), ending in zip(stack.values(), endings, strict=True)
    )


if __name__ == "__main__":
    source, *bag = sys.argv[1:]
    print(
        *best_order(rbmlm.load(source) if os.path.exists(source) else Client(source), bag), sep="\t"
    )
