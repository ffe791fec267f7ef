"""The driver: runs any kernel's chains in blocks, so the host can watch, stop or go on."""

import functools
import time
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array, largest
from bhsplines.runtime.backend import Backend, to_numpy

BLOCK = 640  # the most draws in one compiled call
BLOCK_SECONDS = 0.5  # calls are cut to about this long, so that Ctrl-C is heard


class Kernel(Protocol):
    """A pytree whose pure methods move one chain. With a `stride`, a step keeps that many draws, stacked."""

    def start(self, rng_key: Array) -> Any:
        """A first state."""

    def step(self, rng_key: Array, iteration: Array, state: Any) -> tuple[Any, Any]:
        """The next state, and what to keep of it."""


def _run_block(chain: tuple[Array, Any], kernel: Kernel, first: Array, count: Array) -> tuple[Any, Any]:
    """Iterations first to first + count. Keys depend on the iteration alone, not on how blocks are cut."""
    rng_key, state = jax.random.wrap_key_data(chain[0], impl="threefry2x32"), chain[1]
    state = jax.lax.cond(
        first == 0,
        lambda: _strong(kernel.start(jax.random.fold_in(rng_key, np.uint32(2**32 - 1)))),
        lambda: state,
    )

    @jax.jit  # traced once, for the shapes and for the loop
    def step(iteration: Array, state: Any) -> tuple[Any, Any]:
        return _strong(kernel.step(jax.random.fold_in(rng_key, iteration), iteration, state))

    def body(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, kept = step(first + i, carry[0])
        state = jax.tree.map(lambda new, old: jnp.where(i < count, new, old), state, carry[0])
        return state, jax.tree.map(
            lambda a, x: jax.lax.dynamic_update_index_in_dim(a, x, i, 0), carry[1], kept
        )

    steps = BLOCK // getattr(kernel, "stride", 1)
    blank = jax.tree.map(lambda a: jnp.zeros((steps, *a.shape), a.dtype), step.eval_shape(first, state)[1])
    # A loop with a bound per lane would copy all its draws at every step.
    return jax.lax.fori_loop(0, largest(count), body, (state, blank))


def _strong(tree: Any) -> Any:
    """Drop weak types, which would differ between the first state and the later ones."""
    return jax.tree.map(lambda a: jnp.asarray(a, jnp.result_type(a)), tree)


class Chains:
    """Several chains of one kernel. The same seed gives the same draws on the same device.

    `kernel` may be replaced between runs by one of the same structure, say with other tuning.
    """

    def __init__(self, kernel: Kernel, count: int, seed: np.random.SeedSequence, backend: Backend) -> None:
        self.kernel, self.backend, self.iteration = kernel, backend, 0
        self.keys = seed.generate_state(2 * count).reshape(count, 2)
        leaves, structure = jax.tree.flatten(kernel)
        shapes = _state_shapes(
            structure, tuple((np.shape(a), np.result_type(getattr(a, "dtype", a))) for a in leaves)
        )
        self.states = jax.tree.map(lambda a: np.zeros((count, *a.shape), a.dtype), shapes)
        self._stride = getattr(kernel, "stride", 1)
        self._block = 2

    def run(
        self, draws: int, report: Callable[[int], Any] = lambda done: None, part: int | None = None
    ) -> Any:
        """Advance every chain. Returns what the kernel keeps, or a `part` of it: (chain, draw, ...)."""
        blocks, stride, left = [], self._stride, draws
        while left > 0:
            count, began = min(self._block, -(-left // stride)), time.perf_counter()
            chains, taken = (self.keys, self.states), min(count * stride, left)
            states, kept = self.backend.map_chains(_run_block, chains, self.kernel, self.iteration, count)
            self.states, kept = to_numpy((states, kept if part is None else kept[part]))
            if stride > 1:
                kept = jax.tree.map(lambda a: a.reshape(len(a), BLOCK, *a.shape[3:]), kept)
            blocks.append(jax.tree.map(lambda a, taken=taken: a[:, :taken], kept))
            self.iteration, left = self.iteration + count, left - taken
            self._block = int(
                np.clip(count * BLOCK_SECONDS / (time.perf_counter() - began), 1, BLOCK // stride)
            )
            report(taken)
        return join(blocks)


@functools.lru_cache(maxsize=64)
def _state_shapes(structure: Any, shapes: tuple) -> Any:
    """In 64 bits; a backend that works in 32 narrows its arguments."""
    kernel = structure.unflatten(
        [jax.ShapeDtypeStruct(shape, f"{t.kind}8" if t.kind != "b" else t) for shape, t in shapes]
    )
    with jax.enable_x64(True):
        return jax.eval_shape(lambda kernel: kernel.start(jax.random.key(0, impl="threefry2x32")), kernel)


def join(blocks: list[Any]) -> Any:
    """Concatenate pytrees of (chain, iteration, ...) arrays along their iterations."""
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *blocks)
