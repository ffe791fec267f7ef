"""Helpers for code that serves one data set or a stack of them, in NumPy or traced by JAX.

A stack's arrays have one more leading axis, with a *lane* for each data set. No lane's result depends on
another's, even in its rounding. So a product never takes the lanes as the rows of one matrix: see `vecmat`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bhsplines.runtime.arrays import Array, namespace

State = TypeVar("State")
Result = TypeVar("Result")


def possibly(condition: Array) -> bool:
    """Whether it holds anywhere. A traced one may, so this guards only work that is otherwise harmless."""
    return isinstance(condition, jax.Array) or bool(np.any(condition))


def matvec(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def vecmat(vector: Array, matrix: Array) -> Array:
    return (vector[..., None, :] @ matrix)[..., 0, :]


def lane(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda a: a[index], tree)


def each_lane(fn: Callable, *arguments: Any) -> Any:
    """`jax.vmap(fn)(*arguments)`. NumPy loops, which keeps a lane's large arrays in the cache."""
    leaves, structure = jax.tree.flatten(arguments)
    if namespace(*leaves) is not np:
        return jax.vmap(fn)(*arguments)
    results = [fn(*jax.tree.unflatten(structure, own)) for own in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.array(parts), *results)


def until(
    step: Callable[[Array, State], tuple[State, Result, Array]], state: State, most: int
) -> tuple[State, Result, Array]:
    """Repeat `step(steps_done, state)`, which gives a new state, a result, and whether it has finished.

    A lane that has finished keeps those three while the others go on.
    """
    xp = namespace(*jax.tree.leaves(state))

    def advance(done: Array, last: tuple) -> tuple:
        new, finished = step(done, last[0]), last[2]
        if not possibly(finished):
            return new
        return jax.tree.map(
            lambda a, b: xp.where(finished.reshape(-1, *(1,) * (a.ndim - 1)), a, b), last, new
        )

    if xp is np:
        last = step(np.int64(0), state)
        for done in np.arange(1, most):
            if np.all(last[2]):
                break
            last = advance(done, last)
        return last
    step = jax.jit(step)  # so that its shapes and the loop share one trace
    blank: Any = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, jnp.int64(0), state))
    start: Any = jnp.int64(0), (state, *blank[1:])
    return jax.lax.while_loop(
        lambda carry: (carry[0] < most) & ~carry[1][2].all(),
        lambda carry: (carry[0] + 1, advance(*carry)),
        start,
    )[1]


def take(values: Array, index: Array, lanes: bool | None = None) -> Array:
    """`values[index]` in each lane. Values of more than one axis are a stack's, unless `lanes` denies it."""
    if not (values.ndim > 1 if lanes is None else lanes):
        return values[index]
    rows = np.arange(len(values)).reshape(-1, *(1,) * (index.ndim - 1))
    return namespace(values, index).asarray(values)[rows, index]


def partitioned(values: Array, rank: Array) -> Array:
    """Each lane's values with the one of this rank in its sorted place, and the smaller ones before it."""
    return np.partition(values, rank) if values.ndim == 1 else namespace(values).sort(values, axis=-1)


def ranked(values: Array, rank: Array) -> Array:
    """Each lane's value of this rank, counted from zero."""
    return take(partitioned(values, rank), rank)


def search(ordered: Array, values: Array, side: Any = "left") -> Array:
    """`searchsorted` in each lane."""
    one = functools.partial(namespace(ordered, values).searchsorted, side=side)
    return one(ordered, values) if ordered.ndim == 1 else each_lane(one, ordered, values)


def totals(index: Array, values: Array, size: int) -> Array:
    """In each lane, the sums of `values` (row,) or (row, column) over the rows with each `index`."""
    if namespace(index, values) is not np:  # a scatter would add in another order at each run on a GPU
        is_at = index[:, None] == np.arange(size)[:, None]
        return jnp.where(is_at, values[:, None], 0).sum(-1) if values.ndim == 2 else (1.0 * is_at) @ values
    lanes = index.shape[:-1]
    flat = (index + size * np.arange(len(index))[:, None]).ravel() if lanes else index
    size, columns = size * math.prod(lanes), values.shape[index.ndim :]
    if not columns:
        return np.bincount(flat, values.ravel(), size).reshape(*lanes, -1)
    matrix = sparse.csc_array((np.ones(len(flat)), flat, np.arange(len(flat) + 1)), (size, len(flat)))
    return (matrix @ values.reshape(len(flat), *columns)).reshape(*lanes, size // math.prod(lanes), *columns)


def running_max(values: Array) -> Array:
    """Along the second axis."""
    return (
        np.maximum.accumulate(values, axis=1) if namespace(values) is np else jax.lax.cummax(values, axis=1)
    )


def rows_beyond(ordered: Array) -> tuple[Array, Array]:
    """For each of a lane's sorted values, how many are smaller and how many are larger."""
    xp, position = namespace(ordered), np.arange(ordered.shape[1], dtype=np.int32)[None]
    is_edge = xp.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    return running_max(is_edge[:, :-1] * position), running_max(is_edge[:, :0:-1] * position)[:, ::-1]
