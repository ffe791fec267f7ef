"""The data as the sampler sees it: points at which the terms are evaluated, each with some rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array, namespace

CHUNK = 4096  # points at a time, whose designs then take a few MB
NODES = 8  # in a cell; with fewer, the square of a cubic is not reproduced, and curvature can turn negative
WILD = 1.5  # how far eta at a node may be from its cell's average before interpolation means nothing


class Points(NamedTuple):
    """Rows, or a compressed stand-in for them. Points run along the last axis of every array.

    The sum of squares at a point is sum_j weight[j] (y[j] - beta @ mean_linear[:, j] - reach[j] f)^2,
    where f is the sum of the mean's smooth terms there. For raw data each point has one row, and
    count = reach = 1. Padding has count = weight = 0.
    """

    y: Array  # (rows, points)
    weight: Array  # (rows, points)
    mean_linear: Array  # (p, rows, points)
    reach: Array | None  # (rows, points); None stands for 1
    count: Array  # (points,): how many observations the point stands for
    sigma_linear: Array  # (q, points)
    features: tuple[Array, ...]  # per term, (..., points)
    by: tuple[Array | None, ...]  # per term, a multiplier (points,)
    is_node: Array | None = None  # (points,): ones, where each `NODES` points interpolate a cell's rows


def tamed(square: Array, eta: Array, points: Points) -> Array:
    """Sums of squares (points,) whose negative values turn positive where eta is too wild to interpolate.

    Otherwise a deep enough dip in sigma at such a node has an unbounded likelihood. The change fades as
    fast as the interpolation's own error, so the check against the rows shows where it matters.
    """
    if points.is_node is None:
        return square
    xp, cells = namespace(square, eta), eta.reshape(-1, NODES)
    wildness = xp.minimum(((cells - cells.mean(1, keepdims=True)).ravel() / WILD) ** NODES, 1.0)
    return square - 2 * wildness * points.is_node * xp.minimum(square, 0.0)


def bucket(size: int) -> int:
    """Round a number of points up to one of a few sizes, so that similar data share compiled code."""
    step = max(2 ** (size.bit_length() - (2 if size < CHUNK else 3)), 128)
    return max(-(-size // step) * step, 256)


def pad(points: Points, size: int | None = None) -> Points:
    """Add empty points, up to `size` or the next bucket."""
    extra = (size or bucket(len(points.count))) - len(points.count)
    return jax.tree.map(lambda a: np.concatenate([a, np.zeros((*a.shape[:-1], extra))], axis=-1), points)


def map_chunks(fn: Callable[[Any], Any], arrays: Any, chunk: int | None = None) -> Any:
    """Apply `fn` to successive chunks of points, to bound its memory; results gain a leading axis."""
    size = jax.tree.leaves(arrays)[0].shape[-1]
    chunk = chunk or (size if size < 4 * CHUNK or size % CHUNK else CHUNK)
    if chunk == size:
        return jax.tree.map(lambda a: a[None], fn(arrays))

    def one(start: Array) -> Any:
        return fn(jax.tree.map(lambda a: jax.lax.dynamic_slice_in_dim(a, start, chunk, a.ndim - 1), arrays))

    return jax.lax.map(one, jnp.arange(0, size, chunk))


def sum_chunks(fn: Callable[[Any], Any], arrays: Any, chunk: int | None = None) -> Any:
    """`fn(arrays)` for a function that sums over points."""
    return jax.tree.map(lambda a: a.sum(0), map_chunks(fn, arrays, chunk))


def join_chunks(fn: Callable[[Any], Any], arrays: Any) -> Any:
    """`fn(arrays)` for a function that answers point by point."""
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1), map_chunks(fn, arrays))
