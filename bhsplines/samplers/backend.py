"""Where compiled code runs: precision, device, and how chains share it."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

MAX_PROGRAMS = 64  # compiled programs kept in memory
_COMPILING = threading.Lock()


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Backend:
    """Runs pure functions of pytrees on one device, in float64, without touching JAX's global settings."""

    device: Any
    vectorise: bool  # vmap the chains; otherwise each has a thread

    @classmethod
    def default(cls) -> "Backend":
        """JAX's default device."""
        chosen = jax.config.jax_default_device
        device = jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen
        return cls(device, vectorise=device.platform != "cpu")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """JAX keeps these settings per thread, so each thread enters them for itself."""
        with jax.enable_x64(True), jax.default_device(self.device), jax.threefry_partitionable(True):
            yield

    def put(self, tree: Any) -> Any:
        """Copy arrays to the device once, ahead of many calls."""
        with self.scope():
            return jax.device_put(jax.tree.map(np.asarray, tree), self.device)

    def call(self, fn: Callable, *args: Any) -> Any:
        """`fn(*args)`, compiled once for each function and set of shapes."""
        with self.scope():
            leaves, structure = jax.tree.flatten(args)
            leaves = [leaf if isinstance(leaf, jax.Array) else np.asarray(leaf) for leaf in leaves]
            shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
            with (
                _COMPILING
                if _cached(fn, structure, shapes, self.device).program is None
                else contextlib.nullcontext()
            ):
                slot = _cached(fn, structure, shapes, self.device)
                if slot.program is None:
                    flat = jax.jit(lambda *leaves: fn(*jax.tree.unflatten(structure, leaves)))
                    slot.program = flat.lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
            return slot.program(*leaves)

    def map_chains(self, fn: Callable, states: Any, *shared: Any) -> Any:
        """`fn(state, *shared)` for each state along the leading axis, stacked as NumPy arrays."""
        if self.vectorise:
            return jax.device_get(self.call(_over_chains(fn), states, *shared))

        def one(chain: int) -> Any:
            return jax.device_get(self.call(fn, jax.tree.map(lambda a: a[chain], states), *shared))

        chains = len(jax.tree.leaves(states)[0])
        with ThreadPoolExecutor(min(chains, cores())) as pool:
            return jax.tree.map(lambda *parts: np.stack(parts), *pool.map(one, range(chains)))


class _Slot:
    program: Any = None


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _cached(*signature: Any) -> _Slot:
    return _Slot()


@functools.cache
def _over_chains(fn: Callable) -> Callable:
    return lambda states, *shared: jax.vmap(lambda state: fn(state, *shared))(states)
