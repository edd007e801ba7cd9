import numpy as np

from rbmlm.arrays import LANES
from rbmlm.kernels.compiler.jit import kernel
from rbmlm.kernels.simd import load, store
from rbmlm.kernels.vector_math import log


@kernel
def take_logs(values):
    for at in range(0, len(values), LANES):
        store(values, at, log(load(values, at)))


def test_log_matches_numpys():
    values = np.exp(np.linspace(-40, 40, 1000 * LANES)).astype(np.float32)
    expected = np.log(values.astype(float))
    take_logs(values)
    np.testing.assert_allclose(values, expected, rtol=3e-7, atol=2e-6)
