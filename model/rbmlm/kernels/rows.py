"""The forms in which kernels read a folded model's rows. Each is a subclass of `Tables`.

A kernel works on one vector of hidden units at a time. It loads the vector from `start`, adds a
window's rows to it with `add_rows`, and passes the result to `add_units`.
What the numbers in such a vector mean is up to the subclass.
"""

import abc
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rbmlm.arrays import ALIGNMENT, Doubles, Floats, Ints, Numbers, Shorts, Tensors, aligned_zeros
from rbmlm.kernels.compiler.jit import compiled_method, inlined
from rbmlm.kernels.simd import (
    Vector,
    add_saturating,
    element_size,
    item,
    load,
    load_as_shorts,
    splat,
    splat_short,
    store,
)
from rbmlm.kernels.vector_math import (
    add_byte_softplus,
    add_softplus,
    byte_softplus_difference,
    log_of_ratio,
    multiply_in,
    softplus_difference,
)
from rbmlm.precision import SCALE_UNIT, Precision, Quantized, Saturating

BIAS, BOUND = range(2)  # the columns of `bias_and_bound`
_MAX_FLOAT_BOUND = 85.0  # products of float32 numbers stay normal while their logs are within this
_MAX_INT16_BOUND = 63.0  # what an int16 holds, in SCALE_UNIT


class _Arrays(NamedTuple):
    # A cell is one word at one position of a window: word × N + position.
    rows: Numbers  # [cells, H in whole vectors]: W, in the subclass's form
    row_numbers: Ints  # [cells]: each cell's row, in a subclass whose cells share rows
    # [cells, 2]: a; and max |W|, which bounds what the cell adds to a hidden unit. The bounds at
    # position 0 include max |b|.
    bias_and_bound: Numbers
    start: Numbers  # [H in whole vectors]: b, in the subclass's form. The padding scores nothing.
    hidden_bias: Doubles  # [H]: b
    scales: Shorts  # [H in whole vectors]: the quantisation scales, or zeros
    order: int
    formula: Any  # one of `kernels.formulas`
    # [N × factors]: the cell of id 0, for each id of a window. A tuple's length is known when
    # compiling, so the loops over a window unroll, which doubles the speed.
    first_cells: tuple[int, ...]
    history_cells: tuple[int, ...]  # `first_cells` without the last token's
    last_cells: tuple[int, ...]  # and those of the last token


class Tables(_Arrays, abc.ABC):
    """What the scoring kernels read."""

    UNIT_TYPE: ClassVar[type] = np.float32  # of a hidden unit in a vector
    BIAS_TYPE: ClassVar[type] = np.float64
    IN_LOGS: ClassVar[bool] = True  # the rows stand for W, and not for exp(W)
    SATURATES: ClassVar[bool] = False

    @staticmethod
    @abc.abstractmethod
    def encode(rows: Numbers, bounds: Numbers, hidden_bias: Doubles) -> Tensors:
        """Put stored rows [words, N, H] in this form, in place. Return `start` for a padded b, and
        any other array that this form replaces.
        """

    def stored_rows(self, cells: Ints) -> Numbers:
        """Return the rows of some cells in this form, without their padding."""
        return self.rows[cells, : len(self.hidden_bias)]

    @abc.abstractmethod
    def decode(self, cells: Ints) -> Floats:
        """Return W of some cells, [cells, H]."""

    @compiled_method
    def lanes(self) -> int:
        """Return how many hidden units a vector holds."""
        return int(ALIGNMENT // element_size(self.start))

    @compiled_method
    def row_start(self, cell: int) -> int:
        """Return where a cell's row starts in the flattened `rows`."""
        return int(cell * self.rows.shape[1])

    @compiled_method
    @abc.abstractmethod
    def add_rows(self, units: Vector, cells: tuple[int, ...], lane: int) -> Vector:
        """Return the hidden units from `lane` on, with the rows of some cells added to them."""

    @compiled_method
    @abc.abstractmethod
    def max_bound(self) -> float:
        """Return the largest sum of bounds that cannot overflow a vector."""

    @compiled_method
    @abc.abstractmethod
    def empty_sum(self) -> Any:
        """Return an empty sum of softplus(x)."""

    @compiled_method
    @abc.abstractmethod
    def add_units(self, total: Any, units: Vector) -> Any:
        """Return such a sum with more hidden units in it."""

    @compiled_method
    @abc.abstractmethod
    def difference(self, total: Any, less: Any) -> float:
        """Return the value of one such sum, less that of another."""

    @compiled_method
    def pre_activation(self, ids: Ints, at: int, count: int, unit: int) -> float:
        """Return x of one hidden unit, for `count` ids of the window at ids[at], in float64."""
        return float(self.hidden_bias[unit] + _column_sum(self, ids, at, count, unit))


class ExpTables(Tables):
    """Rows hold exp(W) and vectors e^x, as float32. Σ softplus(x) is the log of one product."""

    IN_LOGS = False

    @staticmethod
    def encode(rows: Numbers, bounds: Numbers, hidden_bias: Doubles) -> Tensors:
        np.exp(rows, out=rows, dtype=np.float64, casting="same_kind")
        return {"start": np.exp(np.minimum(hidden_bias, _MAX_FLOAT_BOUND)).astype(np.float32)}

    def decode(self, cells: Ints) -> Floats:
        weights: Floats = np.log(self.stored_rows(cells))
        return weights

    def max_bound(self) -> float:
        return _MAX_FLOAT_BOUND

    def add_rows(self, units: Vector, cells: tuple[int, ...], lane: int) -> Vector:
        rows = load(self.rows, self.row_start(cells[0]) + lane)
        for index in range(1, len(cells)):
            rows = rows * load(self.rows, self.row_start(item(cells, index)) + lane)
        return units * rows

    def empty_sum(self) -> Any:
        return splat(1), splat(0)

    def add_units(self, total: Any, units: Vector) -> Any:
        return multiply_in(total[0], total[1], splat(1) + units)

    def difference(self, total: Any, less: Any) -> float:
        return log_of_ratio(total, less)

    def pre_activation(self, ids: Ints, at: int, count: int, unit: int) -> float:
        x, product = self.hidden_bias[unit], 1.0
        for index in range(count):
            product *= self.rows[ids[at + index] * self.order + self.first_cells[index], unit]
            if index % 8 == 7:  # a ninth factor could leave float64's range
                x += math.log(product)
                product = 1.0
        return float(x + math.log(product))


class LogTables(ExpTables):
    """Rows hold W itself, for a model with a weight whose exponential does not fit a float32.

    The bounds are infinite, so no window is scored in vectors.
    """

    IN_LOGS = True
    pre_activation = Tables.pre_activation

    @staticmethod
    def encode(rows: Numbers, bounds: Numbers, hidden_bias: Doubles) -> Tensors:
        bounds[:] = np.inf
        return {"start": np.zeros(len(hidden_bias), np.float32)}

    def decode(self, cells: Ints) -> Floats:
        return self.stored_rows(cells)


class QuantizedTables(Tables):
    """Rows hold W as int8 or int16, in each hidden unit's scale. Vectors hold x as int16.

    A partial sum may wrap around. The last one is still right, if it is within the bound.
    """

    UNIT_TYPE = np.int16
    BIAS_TYPE = np.float32

    @staticmethod
    def encode(rows: Numbers, bounds: Numbers, hidden_bias: Doubles) -> Tensors:
        clipped = hidden_bias.clip(-_MAX_INT16_BOUND, _MAX_INT16_BOUND)
        return {"start": np.rint(clipped / SCALE_UNIT).astype(np.int16)}

    def decode(self, cells: Ints) -> Floats:
        weights = self.rows[cells] * (self.scales * np.float32(SCALE_UNIT))
        return np.asarray(weights[:, : len(self.hidden_bias)], np.float32)

    def max_bound(self) -> float:
        return _MAX_INT16_BOUND

    def add_rows(self, units: Vector, cells: tuple[int, ...], lane: int) -> Vector:
        rows = splat_short(0)
        for index in range(len(cells)):
            rows = rows + load_as_shorts(self.rows, self.row_start(item(cells, index)) + lane)
        return units + rows * load(self.scales, lane)

    def empty_sum(self) -> Any:
        return splat(0)

    def add_units(self, total: Any, units: Vector) -> Any:
        return add_softplus(total, units)

    def difference(self, total: Any, less: Any) -> float:
        return softplus_difference(total, less)

    def pre_activation(self, ids: Ints, at: int, count: int, unit: int) -> float:
        scale = self.scales[unit] * SCALE_UNIT
        return float(self.hidden_bias[unit] + scale * _column_sum(self, ids, at, count, unit))


class ByteTables(Tables):
    """Rows hold W, and vectors x, as int8 twelfths. Sums saturate, so there is no bound.

    Words with equal rows share them.
    """

    SATURATES = True
    UNIT_TYPE = np.int8
    BIAS_TYPE = np.float32

    @staticmethod
    def encode(rows: Numbers, bounds: Numbers, hidden_bias: Doubles) -> Tensors:
        firsts: dict[bytes, int] = {}
        owners = [firsts.setdefault(each.tobytes(), word) for word, each in enumerate(rows)]
        kept, numbers = np.unique(owners, return_inverse=True)
        distinct, order = aligned_zeros(len(kept), *rows.shape[1:], dtype=np.int8), rows.shape[1]
        return {
            "rows": rows.take(kept, axis=0, out=distinct),
            "row_numbers": (numbers[:, None] * order + np.arange(order)).astype(np.int32).ravel(),
            "start": Saturating().encode(hidden_bias),
        }

    def stored_rows(self, cells: Ints) -> Numbers:
        return self.rows[self.row_numbers[cells], : len(self.hidden_bias)]

    def decode(self, cells: Ints) -> Floats:
        return Saturating().decode(self.stored_rows(cells))

    def row_start(self, cell: int) -> int:
        return int(self.row_numbers[np.uint64(cell)] * self.rows.shape[1])

    def add_rows(self, units: Vector, cells: tuple[int, ...], lane: int) -> Vector:
        for index in range(len(cells)):
            units = add_saturating(
                units, load(self.rows, self.row_start(item(cells, index)) + lane)
            )
        return units

    def max_bound(self) -> float:
        return math.inf

    def empty_sum(self) -> Any:
        return splat_short(0), splat_short(0)

    def add_units(self, total: Any, units: Vector) -> Any:
        return add_byte_softplus(total, units)

    def difference(self, total: Any, less: Any) -> float:
        return byte_softplus_difference(total, less)


# The cache stores an index into this.
TABLE_KINDS: list[type[Tables]] = [ExpTables, LogTables, QuantizedTables, ByteTables]


def tables_for(precision: Precision, largest_weight: float = 0) -> type[Tables]:
    """Choose the form of a model's rows. `largest_weight` does not affect their size or type."""
    if isinstance(precision, Saturating):
        return ByteTables
    if isinstance(precision, Quantized):
        return QuantizedTables
    return ExpTables if largest_weight <= _MAX_FLOAT_BOUND else LogTables


@inlined
def _column_sum(tables: Tables, ids: Ints, at: int, count: int, unit: int) -> float:
    total = 0.0
    for index in range(count):
        total += tables.rows[ids[at + index] * tables.order + tables.first_cells[index], unit]
    return total


@inlined
def apply_cell(tables: Tables, cell: int, units: Numbers, first: int) -> None:
    """Add a cell's row to the hidden units that are stored from a flat index on."""
    width = tables.rows.shape[1]
    for lane in range(0, width, tables.lanes()):
        store(units, first + lane, tables.add_rows(load(units, first + lane), (cell,), lane))


@inlined
def softplus_sum_with_cell(tables: Tables, cell: int, units: Numbers, first: int) -> float:
    """Return Σ softplus(x) of the hidden units that `apply_cell` would store."""
    width, total = tables.rows.shape[1], tables.empty_sum()
    for lane in range(0, width, tables.lanes()):
        total = tables.add_units(total, tables.add_rows(load(units, first + lane), (cell,), lane))
    return tables.difference(total, tables.empty_sum())
