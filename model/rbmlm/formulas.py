"""The ways in which a model's weights give a sentence its score. docs/model.md has the maths."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Formula:
    """What callers must know of one way. `kernels.formulas` has its arithmetic."""

    name: str
    code: int  # in the cache and in the rows file
    is_probability: bool  # each window gives log P(its last word | the others)
    backward: bool = False  # sentences are reversed before they are scored

    def extra_windows(self, order: int, bos: bool, eos: bool) -> int:
        """Return how many more windows than words a sentence has, if it is long enough."""
        if self.is_probability:
            return int(bos if self.backward else eos)
        return (order - 1) * (bos + eos - 1)


FREE_ENERGY = Formula("free-energy", 0, is_probability=False)
FORWARD = Formula("forward", 1, is_probability=True)
BACKWARD = Formula("backward", 2, is_probability=True, backward=True)
FORMULAS = {formula.name: formula for formula in (FREE_ENERGY, FORWARD, BACKWARD)}
