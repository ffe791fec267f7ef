"""What the samplers of stacks share: each lane's random numbers, and how its chains did.

A stack is data sets of one padded shape, as arrays with a leading axis. A lane is one of those data sets.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bhsplines.runtime.arrays import Array, namespace, pytree, static
from bhsplines.runtime.backend import compiled
from bhsplines.runtime.stacks import lane
from bhsplines.samplers import independent
from bhsplines.samplers.convergence import has_mixed
from bhsplines.samplers.diagnostics import diagnose_with_tails

MOST_VALUES = 40_000_000  # that one lane may hold at once; a larger data set is fitted alone


class Mixing(NamedTuple):
    """How each lane's chains did. The first three are by monitored column."""

    ess: Array
    r_hat: Array
    tail_ess: Array
    weight_ess: Array | None = None  # None for exact draws
    acceptance: Array | None = None

    @classmethod
    def of(cls, columns: list[Array], chains: int) -> "Mixing":
        """From (lane, column, chain x draw) arrays."""
        draws = namespace(*columns).concatenate(columns, axis=1)
        flat = draws.reshape(draws.shape[0] * draws.shape[1], chains, draws.shape[2] // chains)
        return cls(*(a.reshape(draws.shape[:2]) for a in diagnose_with_tails(flat.transpose(1, 2, 0))))

    def has_mixed(self, targets: Sequence[float]) -> np.ndarray:
        """For the first lanes, which have these targets."""
        ess, r_hat, tail_ess, weight_ess, _ = lane(self, slice(len(targets)))
        return has_mixed(ess, r_hat, tail_ess, weight_ess, targets)


def keys_of(seeds: Sequence[int], attempt: int) -> np.ndarray:
    """Two of JAX's random keys for each lane: (lane, 2, 2)."""
    digests = (hashlib.sha256(b"%d:%d" % (seed, attempt)).digest()[:16] for seed in seeds)
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 2, 2)


def wrapped(key: Array) -> Array:
    return jax.random.wrap_key_data(key, impl="threefry2x32")


def random_numbers(key: Array, rows: int, normals: int, uniforms: int) -> tuple[Array, Array]:
    """One lane's, which are the same in NumPy and on any device."""
    z, uniform = compiled(_random, _Counts(rows, -(-normals // 4) * 4, uniforms), key)  # few programs
    return z[:, :normals], uniform


def on_host(program: Callable[[Any], Any], stack: Any) -> Any:
    """Run a stack's function in NumPy. A proposal that overflows is rejected, and a lane of NaN noticed."""
    with np.errstate(all="ignore"):
        return program(stack)


@pytree
class _Counts:
    rows: int = static()
    normals: int = static()
    uniforms: int = static()


def _random(counts: _Counts, key: Array) -> tuple[Array, Array]:
    return independent.random_numbers(wrapped(key), counts.rows, counts.normals, counts.uniforms)
