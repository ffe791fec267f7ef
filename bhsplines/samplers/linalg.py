"""Matrix factorisations that are safe to vmap.

On a CPU, jaxlib spreads a batch of factorisations over its thread pool and waits for them inside
that same pool, so two such batches at once can deadlock. There these run one matrix at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from bhsplines.runtime.arrays import Array, largest, namespace

SMALL = 48  # below this size, padding costs less than sorting it out
SHARES = np.array([0.2, 0.35, 0.5, 0.7, 1.0])  # of the padded size, at which factorisations are compiled


def one_at_a_time_on_cpu(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of arrays that calls LAPACK. The result cannot be differentiated."""
    return lambda *arrays: jax.lax.platform_dependent(*arrays, cpu=sequential_vmap(fn), default=fn)


@one_at_a_time_on_cpu
def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a symmetric matrix."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


def symmetric_eigh(matrices: Array) -> tuple[Array, Array]:
    """`eigh` of NumPy or JAX matrices, with any leading axes."""
    if namespace(matrices) is np:
        values, vectors = np.linalg.eigh(matrices)
        return values, vectors
    values, vectors = jax.vmap(eigh)(matrices.reshape(-1, *matrices.shape[-2:]))
    return values.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def positive_part(matrix: Array) -> Array:
    """A symmetric matrix with its negative eigenvalues set to zero."""
    values, vectors = symmetric_eigh(matrix)
    return (vectors * values.clip(0)[..., None, :]) @ vectors.mT


def padded_eigh(matrix: Array, factor: Array) -> tuple[Array, Array]:
    """`eigh(factor' matrix factor)`, at the cost of the columns of `factor` that are not zero."""
    size = len(matrix)
    if size < SMALL:
        return eigh(factor.T @ matrix @ factor)
    is_used = jnp.any(factor != 0, axis=0)
    order = jnp.argsort(~is_used, stable=True)

    def leading(count: int) -> tuple[Array, Array]:
        columns = factor[:, order[:count]]
        values, vectors = eigh(columns.T @ matrix @ columns)
        return jnp.pad(values, (0, size - count)), jnp.eye(size).at[:count, :count].set(vectors)

    counts = np.ceil(size * SHARES).astype(int)
    branches = [functools.partial(leading, count) for count in counts]
    values, vectors = jax.lax.switch(jnp.sum(largest(is_used.sum()) > counts), branches)
    return values, vectors[jnp.argsort(order)]


@jax.custom_jvp
def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower-triangular L with L L' = matrix."""
    return one_at_a_time_on_cpu(
        lambda matrix: solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)
    )(matrix)


@inverse_cholesky.defjvp
def _inverse_cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = inverse_cholesky(*primals)
    halved_diagonal = np.tri(len(inverse)) - np.eye(len(inverse)) / 2
    return inverse, -(halved_diagonal * (inverse @ tangents[0] @ inverse.T)) @ inverse
