"""Where compiled code runs: precision, device, and how chains share it."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.runtime.arrays import namespace
from bhsplines.runtime.programs import Signature, program
from bhsplines.runtime.threads import cores, in_threads


def find_devices(device: str | None) -> list[Any]:
    """This host's devices of one kind, "cpu" or "gpu"; for None, JAX's default."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had started JAX, whose threads it lacks, so a fit would "
            'hang. Start workers with multiprocessing.get_context("spawn"), or use regress_many, which '
            "uses every core."
        )
    if device is None:
        chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
        return jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]
    checks.one_of("device", device, ("cpu", "gpu"))
    try:
        return jax.local_devices(backend=device)
    except RuntimeError:
        advice = "Install bhsplines with its `cuda` extra" if device == "gpu" else "Unset JAX_PLATFORMS"
        raise InputError(
            f"device={device!r}, but JAX finds no {device.upper()}. {advice}, or leave it out."
        ) from None


@functools.cache
def _first_process() -> int:
    """The process that first asked for devices, and so started JAX. A forked child inherits the answer."""
    return os.getpid()


def run_now(signature: Signature, leaves: list[Any]) -> Any:
    """Run one call by itself."""
    return jax.block_until_ready(program(signature)(*leaves))


@dataclass(frozen=True)
class Backend:
    """Runs pure functions of pytrees on one device, without touching JAX's global settings."""

    device: Any
    vectorise: bool  # vmap the chains; otherwise they share `threads` threads
    threads: int = 1
    precision: str = "float64"  # "float32" lets a model sample in it, where it can check the result
    x64: bool = True
    run: Callable[[Signature, list[Any]], Any] = run_now

    @classmethod
    def default(cls, device: str | None = None, precision: str = "float64") -> "Backend":
        """The backend of the batch that this thread works for, or else one on the given kind of device."""
        if (shared := BATCH_BACKEND.get()) is not None:
            return shared
        checks.one_of("precision", precision, ("float64", "float32"))
        chosen = find_devices(device)[0]
        return cls(chosen, chosen.platform != "cpu", cores(), precision)

    def in_float32(self) -> "Backend":
        return dataclasses.replace(self, x64=False)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """JAX keeps these settings per thread, so each thread enters them for itself."""
        with (
            jax.enable_x64(self.x64),
            jax.disable_jit(False),  # programs are compiled ahead of time, and have no eager form
            jax.transfer_guard("allow"),  # their arguments are NumPy arrays
            jax.default_device(self.device),
            jax.threefry_partitionable(True),
            jax.default_matmul_precision("highest"),  # a GPU would otherwise round float32 products further
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),  # code that also runs in NumPy broadcasts as NumPy does
        ):
            yield

    def put(self, tree: Any) -> Any:
        """Copy arrays to the device once, ahead of many calls."""
        tree = jax.tree.map(self._array, tree)
        leaves, structure = jax.tree.flatten(tree)
        with self.scope():
            moved = iter(jax.device_put([a for a in leaves if not isinstance(a, jax.Array)], self.device))
        return jax.tree.unflatten(structure, [a if isinstance(a, jax.Array) else next(moved) for a in leaves])

    def call(self, fn: Callable, *args: Any, over_chains: bool = False, is_brief: bool = False) -> Any:
        """`fn(*args)`, compiled once for each function and set of shapes.

        A call that `is_brief` to compile and to run is not worth a thread that keeps Ctrl-C heard.
        """
        leaves, structure = jax.tree.flatten(args)
        leaves = list(map(self._array, leaves))
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        signature = Signature(fn, structure, shapes, self.device, self.x64, over_chains)

        def run(_: None) -> Any:
            with self.scope():
                return self.run(signature, leaves)

        return in_threads(run, [None], 1, is_slow=not is_brief)[0]

    def map_chains(self, fn: Callable, states: Any, *shared: Any) -> Any:
        """`fn(state, *shared)` for each state along the leading axis, stacked."""
        if self.vectorise:
            return self.call(fn, states, *shared, over_chains=True)

        def one(chain: int) -> Any:
            return to_numpy(self.call(fn, jax.tree.map(lambda a: a[chain], states), *shared))

        chains = len(jax.tree.leaves(states)[0])
        return jax.tree.map(lambda *parts: np.stack(parts), *in_threads(one, range(chains), self.threads))

    def _array(self, leaf: Any) -> Any:
        if not hasattr(leaf, "dtype"):
            leaf = np.asarray(leaf)
        if self.x64 or leaf.dtype.itemsize < 8:
            return leaf
        return np.asarray(leaf).astype(f"{leaf.dtype.kind}4")


def compiled(fn: Callable, *args: Any) -> Any:
    """`fn(*args)` for a small JAX function: part of the trace if there is one, else compiled for the CPU."""
    if namespace(*jax.tree.leaves(args)) is not np:
        return fn(*args)
    return to_numpy(Backend(find_devices("cpu")[0], False).call(fn, *args, is_brief=True))


def to_numpy(tree: Any) -> Any:
    """Wait for results and bring them to the host."""
    return jax.tree.map(np.asarray, jax.device_get(tree))


BATCH_BACKEND: ContextVar[Backend | None] = ContextVar("batch_backend", default=None)
