"""Sub-blocks that represent a word by its prefix and its suffix, which rare words share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.limits import RESERVED_WORDS
from rbmlm.model import BEGINNINGS, ENDINGS, Model, SubBlock

# For each role, the part of a word that it uses, and the most units that it may have.
AFFIXES = {ENDINGS: (slice(-3, None), 8000), BEGINNINGS: (slice(4), 16_000)}
_OTHER = len(RESERVED_WORDS)  # the unit of every affix that has none of its own


def spelling_blocks(model: Model) -> list[SubBlock]:
    """Return a model's spelling sub-blocks."""
    return [block for block in model.sub_blocks if block.role in AFFIXES]


def affix_units(words: Sequence[str], role: str) -> Ints:
    """Return each word's unit. Only an affix that several words share gets a unit of its own."""
    part, most = AFFIXES[role]
    counts = Counter(word[part] for word in words[_OTHER:])
    shared = [affix for affix, count in counts.most_common(most) if count > 1]
    return _units(words, part, {affix: unit for unit, affix in enumerate(shared, _OTHER + 1)})


def extended_units(words: Sequence[str], block: SubBlock) -> Ints:
    """Return the units of a vocabulary that starts with the sub-block's own words."""
    part, _ = AFFIXES[block.role]
    known = zip(words[_OTHER:], block.units[_OTHER:].tolist(), strict=False)
    return _units(words, part, {word[part]: unit for word, unit in known})


def _units(words: Sequence[str], part: slice, unit_of: dict[str, int]) -> Ints:
    own = (unit_of.get(word[part], _OTHER) for word in words[_OTHER:])
    return np.array([*range(_OTHER), *own], np.int32)
