"""Helpers that let one piece of array code serve JAX tracers and NumPy arrays alike."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

# A NumPy array, a JAX array or a tracer. Shapes are given in docstrings and comments.
Array = Any
T = TypeVar("T")


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any argument is a JAX array or tracer, else `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def special(*arrays: Any) -> Any:
    """The special functions that go with `namespace(*arrays)`."""
    return scipy.special if namespace(*arrays) is np else jax.scipy.special


def log_sum_exp(values: np.ndarray, axis: int | None = None) -> Any:
    """SciPy's `logsumexp`, without the checks that are most of its time on small arrays."""
    top = np.max(values, axis, keepdims=True).clip(-1e300, 1e300)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis)) + top.squeeze(axis)


def normalised(log_weights: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """The weights, scaled to sum to one."""
    weights = namespace(log_weights).exp(log_weights - log_weights.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def added(array: Array, index: Any, values: Array, in_place: bool = False) -> Array:
    """`array` with `values` added at `index`: a copy, unless NumPy may work `in_place`."""
    if namespace(array) is not np:
        return array.at[index].add(values)
    array = array if in_place else array.copy()
    array[index] += values
    return array


def row(table: Array, index: Array) -> Array:
    """`table[index]`, also for a NumPy table and a traced index."""
    return namespace(table, index).asarray(table)[index]


def apart(compute: Callable[[], T], finite: Array) -> T:
    """`compute()`, which XLA may not fuse with what follows; on a CPU such loops often fail to vectorise.

    It stands in a branch that is always taken, on a test of some `finite` traced array.
    """
    jitted: Any = jax.jit(compute)
    return jax.lax.cond(
        jnp.isnan(finite.ravel()[0]), lambda: jax.tree.map(jnp.zeros_like, jitted.eval_shape()), jitted
    )


@jax.custom_batching.custom_vmap
def largest(count: Array) -> Array:
    """`count`; under vmap the largest, so that all lanes can take one branch or one loop."""
    return count


largest.def_vmap(lambda size, is_batched, count: (largest(count.max()), False))


def static(**kwargs: Any) -> Any:
    """Mark a `pytree` field as part of the compiled program, not as data."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that JAX can trace.

    JAX rebuilds pytrees around tracers and placeholders, so rebuilding skips `__post_init__`
    and with it the checks of user input.
    """
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(frozen)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, name) for name in traced], tuple(getattr(node, name) for name in fixed)

    def unflatten(constants: tuple[Any, ...], children: Any) -> T:
        node = object.__new__(frozen)
        vars(node).update(zip(fixed + traced, (*constants, *children), strict=True))
        return node

    jax.tree_util.register_pytree_node(frozen, flatten, unflatten)
    return frozen


def sample_rows(count: int, most: int = 20_000) -> np.ndarray:
    """All `count` positions, or the same random `most` of them every time. The default suits a plot."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def spaced(count: int, most: int) -> np.ndarray:
    """All `count` positions, or `most` of them evenly spaced."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)
