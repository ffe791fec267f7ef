"""Matrix factorisations that are safe to vmap.

On a CPU, jaxlib spreads a batch of factorisations over its thread pool and waits for them inside
that same pool, so two such batches at once can deadlock. There these run one matrix at a time.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from bhsplines.arrays import Array


def one_at_a_time_on_cpu(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of arrays that calls LAPACK. The result cannot be differentiated."""
    return lambda *arrays: jax.lax.platform_dependent(*arrays, cpu=sequential_vmap(fn), default=fn)


@one_at_a_time_on_cpu
def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a symmetric matrix."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@one_at_a_time_on_cpu
def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower-triangular L with L L' = matrix."""
    return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)
