"""Jumps that propose the levels, the scales and z all afresh.

Such proposals do not depend on the chain's state, so many are evaluated at once, and only the cheap
choice to accept or reject runs in sequence. It needs no gradient and no tuning, but good frames.
"""

from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array, log_sum_exp, pytree
from bhsplines.samplers.reversible_jump import Position, draw_global, global_logpdf
from bhsplines.samplers.sweep import Target


class PooledTarget(Target, Protocol):
    def weigh(self, pool: Position) -> tuple[Array, Any]:
        """`logdensity` and `draw` at many positions, stacked along a leading axis."""


class Stats(NamedTuple):
    """What became of the proposals behind each draw. An importance weight is p / q, up to a constant."""

    acceptance_rate: Array
    log_weight: Array  # of their sum
    log_square: Array  # of the sum of their squares

    @classmethod
    def of(cls, is_accepted: Array, log_weights: Array) -> "Stats":
        """From (..., proposal) arrays."""
        return cls(is_accepted.mean(-1), *(np.logaddexp.reduce(k * log_weights, axis=-1) for k in (1, 2)))

    def named(self) -> dict[str, Array]:
        return {"acceptance_rate": self.acceptance_rate, "log_weight": self.log_weight}

    def weight_ess(self) -> float:
        """Small if a few proposals found a region with far more mass than they give it."""
        return float(np.exp(2 * log_sum_exp(self.log_weight) - log_sum_exp(self.log_square)))


class IndependentState(NamedTuple):
    draw: Any
    log_weight: Array  # log p - log q


@pytree
class Independent:
    """Independent Metropolis as a kernel for `Chains`. A step gives `stride` draws and their `Stats`."""

    target: PooledTarget
    tries: int  # proposals for each draw
    stride: ClassVar[int] = 64

    def start(self, rng_key: Array) -> IndependentState:
        """No draw yet: the first proposal is accepted."""
        position = Position(jnp.zeros(self._terms, int), jnp.zeros(self._terms), jnp.zeros(self.target.size))
        shapes = jax.eval_shape(self.target.draw, position)
        return IndependentState(jax.tree.map(jnp.zeros_like, shapes), jnp.array(-jnp.inf))

    def step(self, rng_key: Array, iteration: Array, state: IndependentState) -> tuple[IndependentState, Any]:
        slots = jnp.arange(self.stride)
        pool_of_draw, slot_of_draw = jnp.divmod((slots + 1) * self.tries - 1, self.stride)

        def through_pool(i: Array, carry: tuple) -> tuple:
            state, draws, stats = carry
            pool, thresholds = self._propose(jax.random.fold_in(rng_key, i))
            index = walk(state.log_weight, pool.log_weight, thresholds)
            met = jax.tree.map(lambda old, new: jnp.concatenate([old[None], new]), state, pool)

            def keep(kept: Array, met: Array) -> Array:
                is_due = jnp.expand_dims(pool_of_draw == i, range(1, kept.ndim))
                return jnp.where(is_due, met[index[slot_of_draw]], kept)

            state = jax.tree.map(lambda a: a[index[-1]], met)
            log_weight = jnp.where(jnp.isnan(pool.log_weight), -jnp.inf, pool.log_weight)
            stats = Stats(
                stats.acceptance_rate + (index == slots + 1) / self.tries,
                jnp.logaddexp(stats.log_weight, log_weight),
                jnp.logaddexp(stats.log_square, 2 * log_weight),
            )
            return state, jax.tree.map(keep, draws, met.draw), stats

        blank = jax.tree.map(lambda a: jnp.zeros((self.stride, *a.shape), a.dtype), state.draw)
        stats = Stats(0.0 * slots, slots - jnp.inf, slots - jnp.inf)
        state, draws, stats = jax.lax.fori_loop(0, self.tries, through_pool, (state, blank, stats))
        return state, (draws, stats)

    @property
    def _terms(self) -> int:
        return 0 if self.target.proposal is None else len(self.target.proposal.width)

    def _propose(self, rng_key: Array) -> tuple[IndependentState, Array]:
        """`stride` proposals, each with the log of a uniform number to judge it by."""
        z, uniform = random_numbers(rng_key, self.stride, self.target.size, 3 * self._terms + 1)

        def one(z: Array, uniform: Array) -> tuple[Position, Array]:
            level, log_scale, log_q = jnp.zeros(0, int), jnp.zeros(0), -0.5 * z @ z
            if (proposal := self.target.proposal) is not None:
                level, log_scale = jax.vmap(draw_global)(proposal, uniform.reshape(self._terms, 3))
                log_q += jax.vmap(global_logpdf)(proposal, level, log_scale).sum()
            return Position(level, log_scale, z), log_q

        pool, log_q = jax.vmap(one)(z, uniform[:, 1:])
        log_p, draws = self.target.weigh(pool)
        return IndependentState(draws, log_p - log_q), jnp.log(uniform[:, 0])


def random_numbers(rng_key: Array, rows: int, normals: int, uniforms: int) -> tuple[Array, Array]:
    """Normal and uniform numbers with the resolution of float32, in a quarter of the usual time.

    The normal tails end at 5.3, which no run would reach.
    """
    width = jnp.result_type(int).itemsize // 4  # each call of the generator gives 64 bits
    count = rows * (normals + uniforms)
    bits = jax.lax.bitcast_convert_type(jax.random.bits(rng_key, (-(-count // width),)), jnp.uint32)
    uniform = ((bits.ravel()[:count].reshape(rows, -1) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23
    z = 2**0.5 * jax.lax.erf_inv(2 * uniform[:, :normals] - 1)
    return z.astype(float), uniform[:, normals:].astype(float)


def walk(log_weight: Array, log_weights: Array, thresholds: Array) -> Array:
    """Where the chain is after each proposal: 0 for its old state, i + 1 for proposal i."""

    def choose(current: tuple[Array, Array], offer: tuple) -> tuple[tuple[Array, Array], Array]:
        number, offered, threshold = offer
        is_accepted = offered - current[1] > threshold  # False for NaN
        index = jnp.where(is_accepted, number, current[0])
        return (index, jnp.where(is_accepted, offered, current[1])), index

    numbers = jnp.arange(1, len(log_weights) + 1, dtype=jnp.int32)
    return jax.lax.scan(choose, (jnp.int32(0), log_weight), (numbers, log_weights, thresholds))[1]
