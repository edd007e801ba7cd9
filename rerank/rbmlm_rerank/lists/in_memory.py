"""A list that a program holds as Python's own lists."""

from collections.abc import Mapping, Sequence

from rbmlm.errors import InputError
from rbmlm_rerank.lists.checking import Layout
from rbmlm_rerank.lists.dialects.json_lines import JsonLines
from rbmlm_rerank.lists.formats import SEPARATOR, Block, ListFormat


def block_of(
    hypotheses: Sequence[Sequence[str]],
    scores: Sequence[Sequence[float]] | None,
    features: Mapping[str, Sequence[Sequence[float]]],
    ids: Sequence[str] | None,
) -> Block:
    """Return all the sentences as one block, with each sentence's number as its line number."""
    if not len(hypotheses):
        raise InputError("there are no hypotheses")
    for name, given in {"scores": scores, "ids": ids, **features}.items():
        if given is not None and len(given) != len(hypotheses):
            raise InputError(f"there are {len(hypotheses)} sentences, but {len(given)} of {name}")
    dialect, layout = JsonLines(ListFormat()), None
    rows, numbers = [], []
    for at, texts in enumerate(hypotheses):
        record = {
            "id": at if ids is None else str(ids[at]),
            "hypotheses": texts,
            "scores": None if scores is None else scores[at],
            "features": {name: values[at] for name, values in features.items()},
        }
        try:
            for line in dialect.lines_of(record):
                rows.append(line.split(SEPARATOR))
                numbers.append(at + 1)
                layout = layout or Layout(rows[0], None, has_ids=True)
                layout.check(rows[-1])
        except ValueError as error:
            raise InputError(f"sentence {at + 1}: {error}") from None
    return Block(rows, rows, numbers, 2, ids="numbers" if ids is None else "names")
