"""The number formats in which a model stores its weights. `kernels.rows` computes with them."""

from dataclasses import dataclass, field

import numpy as np

from rbmlm.arrays import Doubles, Floats, Numbers, Shorts, Tensors
from rbmlm.errors import InputError

SCALE_UNIT = 1 / 512  # every quantisation scale is a whole multiple of this
INTEGER_TYPES: dict[int, type[np.signedinteger]] = {8: np.int8, 16: np.int16}


@dataclass(frozen=True)
class Precision:
    """How the numbers in `SubBlock.weights` stand for weights. Here they are floats, as trained."""

    bits: int = 32
    # For each hidden unit, in SCALE_UNIT; or none.
    scales: Shorts = field(default_factory=lambda: np.empty(0, np.int16))

    @property
    def dtype(self) -> type:
        """The type of a stored weight."""
        return np.float32

    def encode(self, weights: Numbers) -> Numbers:
        """Return the nearest stored numbers for weights [..., H]."""
        return weights.astype(np.float32, copy=False)

    def decode(self, stored: Numbers) -> Floats:
        """Return the weights that stored numbers [..., H] stand for."""
        return stored.astype(np.float32, copy=False)

    def tensors(self) -> Tensors:
        """Return what a model file holds besides the weights and `bits`."""
        return {"steps": self.scales} if len(self.scales) else {}

    def fits(self, hidden: int, is_folded: bool) -> bool:
        """Say whether a model can have this precision. A folded one has a sub-block a factor."""
        return True

    def require_float(self, remedy: str) -> None:
        """Raise InputError, with a remedy, if the weights have been rounded."""
        if self.bits in INTEGER_TYPES:
            raise InputError(f"the model is quantised to {self.bits} bits; {remedy}")


@dataclass(frozen=True)
class Quantized(Precision):
    """Whole numbers, which are multiplied by their hidden unit's scale."""

    @property
    def dtype(self) -> type:
        return INTEGER_TYPES[self.bits]

    @property
    def multipliers(self) -> Doubles | float:
        """The scales as plain numbers."""
        return self.scales.astype(np.float64) * SCALE_UNIT

    def encode(self, weights: Numbers) -> Numbers:
        limits = np.iinfo(INTEGER_TYPES[self.bits])
        whole = np.rint(weights / self.multipliers).clip(limits.min, limits.max)
        return np.asarray(whole, self.dtype)

    def decode(self, stored: Numbers) -> Floats:
        return np.asarray(stored * self.multipliers, np.float32)

    def rounded_bias(self, hidden_bias: Floats) -> Floats:
        """Return the nearest b that the kernels can start from."""
        return np.asarray(np.rint(hidden_bias / SCALE_UNIT) * SCALE_UNIT, np.float32)

    def fits(self, hidden: int, is_folded: bool) -> bool:
        has_scales = self.scales.dtype == np.int16 and self.scales.shape == (hidden,)
        return is_folded and has_scales and self.bits in INTEGER_TYPES and self.scales.min() > 0


@dataclass(frozen=True)
class Saturating(Quantized):
    """int8 twelfths, with one scale for all units, so that the kernels can add them as bytes."""

    bits: int = 8

    @property
    def multipliers(self) -> float:
        return 1 / 12

    def rounded_bias(self, hidden_bias: Floats) -> Floats:
        return self.decode(self.encode(hidden_bias))

    def fits(self, hidden: int, is_folded: bool) -> bool:
        return is_folded and self.bits == 8


def stored_precision(bits: int, tensors: Tensors) -> Precision:
    """Return the precision of a model file. It inverts `Precision.tensors`."""
    if bits == Precision.bits:
        return Precision()
    return Quantized(bits, tensors["steps"]) if "steps" in tensors else Saturating(bits)
