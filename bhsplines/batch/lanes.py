"""One data set's share of a vmapped result, left on the device until the host asks for it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array

LARGE = 16_384  # bytes per lane; smaller arrays are cheaper to copy than to track
_MOST_SHARED = 4


class Stacked:
    """A device array whose leading axis is the lanes. The first `count` lanes are in use."""

    def __init__(self, array: Array, count: int) -> None:
        self._count = count
        self.array, self.shape, self.dtype = array, array.shape[1:], array.dtype
        self.nbytes = array.nbytes // len(array)

    def lane(self, index: int) -> np.ndarray:
        """A lane on the host. All come over in one copy, unless most are padding."""
        if self.nbytes >= LARGE and 8 * self._count < len(self.array) and len(self.array.devices()) == 1:
            with jax.enable_x64(True):
                return np.asarray(_take(self.array, index))
        return self._on_host[index, ...]

    @cached_property
    def _on_host(self) -> np.ndarray:
        return np.asarray(self.array)


class Lane:
    """Acts as an array for `np.asarray`, and as an argument of a later call."""

    __slots__ = ("dtype", "index", "nbytes", "shape", "stacked")

    def __init__(self, stacked: Stacked, index: int) -> None:
        self.stacked, self.index = stacked, index
        self.shape, self.dtype, self.nbytes = stacked.shape, stacked.dtype, stacked.nbytes

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.stacked.lane(self.index), dtype, copy=copy)


def unstack(array: Array, count: int) -> list[Any]:
    """The first `count` lanes of a result."""
    stacked = Stacked(array, count)
    if stacked.nbytes < LARGE:
        return [stacked.lane(index) for index in range(count)]
    return [Lane(stacked, index) for index in range(count)]


def stack(column: Sequence[Any], sharding: Any) -> Array:
    """One argument of every lane, on the device. Large parts that are there, or shared, are not copied."""
    sources: dict[int, tuple[Any, np.ndarray]] = {}
    if column[0].nbytes >= LARGE and len(sharding.device_set) == 1:
        for lane, value in enumerate(column):
            source, index = (value.stacked.array, value.index) if isinstance(value, Lane) else (value, 0)
            if id(source) not in sources:
                sources[id(source)] = source, np.full(len(column), -1)
            sources[id(source)][1][lane] = index
            if not isinstance(value, Lane) and len(sources) > _MOST_SHARED:
                sources = {}
                break
    if not sources:
        return jax.device_put(np.array(column), sharding)
    result = jnp.zeros((len(column), *column[0].shape), column[0].dtype, device=sharding)
    for source, indices in sources.values():
        result = _fill(result, source[None] if isinstance(source, np.ndarray) else source, indices)
    return result


@jax.jit
def _take(array: Array, index: Array) -> Array:
    return array[index]


@jax.jit
def _fill(result: Array, source: Array, index: Array) -> Array:
    """Lane i becomes source[index[i]], unless index[i] is negative."""
    return jnp.where(jnp.expand_dims(index >= 0, range(1, result.ndim)), source[index], result)
