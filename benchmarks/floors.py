"""The least time that a row's call could take on this machine, from its arithmetic and memory traffic.

The floor reads the data once, compresses it where that is possible, and evaluates the likelihood once for
each draw, as if every proposal were accepted and all arithmetic ran as fast as a large matrix product.
"""

import functools

import numpy as np

from benchmarks.cases import Case
from benchmarks.common import CHAINS, DRAWS, timed
from bhsplines.likelihoods.points import NODES

CELLS = 32
TRANSCENDENTAL = 20  # operations in an exp or a log


@functools.cache
def limits() -> tuple[float, float]:
    """Floating-point operations, and bytes read, per second."""
    matrix, vector = np.ones((2000, 2000)), np.ones(20_000_000)
    product = min(timed(np.matmul, matrix, matrix)[1] for _ in range(3))
    reading = min(timed(np.dot, vector, vector)[1] for _ in range(3))
    return 2 * len(matrix) ** 3 / product, vector.nbytes / reading


def seconds(case: Case) -> float:
    splines = 2 * (4 * (case.sigma.count("s(") + case.smooth_mean) + 16 * case.sigma.count("te("))
    density = 5 + TRANSCENDENTAL * (1 + (case.errors == "student"))
    columns = case.coefficients + 1 + case.smooth_mean
    if case.law == "normal" and case.sigma == "s(x1)":
        moments = columns * (columns + 1)
        operations = NODES * (case.n * moments + CHAINS * DRAWS * CELLS * (splines + moments + density))
    else:
        operations = CHAINS * DRAWS * case.n * (splines + 2 * columns + density)
    per_second, bytes_per_second = limits()
    return operations / per_second + 8 * case.n * columns / bytes_per_second
