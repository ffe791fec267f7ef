"""Jumps that propose the levels, the scales and z all afresh.

Such proposals do not depend on the chain's state, so many are evaluated at once, and only the cheap
choice to accept or reject runs in sequence. It needs no gradient and no tuning, but good frames.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from bhsplines.arrays import Array, pytree, static
from bhsplines.samplers.reversible_jump import Position, draw_global, global_logpdf
from bhsplines.samplers.sweep import Target

MAX_TRIES = 6


class IndependentState(NamedTuple):
    position: Position
    log_weight: Array  # log p - log q


@pytree
class Independent:
    """Independent Metropolis as a kernel for `Chains`. A step gives `stride` draws and acceptance rates."""

    target: Target
    tries: int  # proposals for each draw
    width: int = static(default=32)  # proposals evaluated together; it divides the stride
    stride: ClassVar[int] = 32

    def start(self, rng_key: Array) -> IndependentState:
        """No position yet: the first proposal is accepted."""
        terms = 0 if self.target.proposal is None else len(self.target.proposal.width)
        position = Position(jnp.zeros(terms, int), jnp.zeros(terms), jnp.zeros(self.target.size))
        return IndependentState(position, jnp.array(-jnp.inf))

    def step(self, rng_key: Array, iteration: Array, state: IndependentState) -> tuple[IndependentState, Any]:
        def fill(i: Array, pool: Any) -> Any:
            proposed = self._propose(jax.random.fold_in(rng_key, i), len(state.position.level))
            return jax.tree.map(lambda slots, new: slots.at[:, i].set(new), pool, proposed)

        # Slots that are left unused have no weight, and are always rejected.
        unused = self.start(rng_key), jnp.zeros(())
        pool = jax.tree.map(lambda a: jnp.broadcast_to(a, (self.stride, MAX_TRIES, *a.shape)), unused)
        proposals, thresholds = jax.lax.fori_loop(0, self.tries, fill, pool)
        weights, thresholds = proposals.log_weight.ravel(), thresholds.ravel()

        def choose(current: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
            is_accepted = weights[i] - current[1] > thresholds[i]  # False for NaN
            current = (
                jnp.where(is_accepted, i + 1, current[0]),
                jnp.where(is_accepted, weights[i], current[1]),
            )
            return current, current[0]

        slots = jnp.arange(weights.size)
        index = jax.lax.scan(choose, (jnp.zeros((), slots.dtype), state.log_weight), slots)[1]
        rates = (index == slots + 1).reshape(self.stride, -1).sum(1) / self.tries

        def pick(old: Array, new: Array) -> Array:
            candidates = jnp.concatenate([old[None], new.reshape(weights.size, *old.shape)])
            return candidates[index[MAX_TRIES - 1 :: MAX_TRIES]]

        visited = jax.tree.map(pick, state, proposals)
        return jax.tree.map(lambda a: a[-1], visited), (jax.vmap(self.target.draw)(visited.position), rates)

    def _propose(self, rng_key: Array, terms: int) -> tuple[IndependentState, Array]:
        """`stride` proposals, each with the log of a uniform number to judge it by."""
        z_key, uniform_key = jax.random.split(rng_key)
        z = jax.random.normal(z_key, (self.stride, self.target.size))
        uniform = jax.random.uniform(uniform_key, (self.stride, 3 * terms + 1))

        def one(random: tuple[Array, Array]) -> IndependentState:
            z, uniform = random
            level, log_scale, log_q = jnp.zeros(0, int), jnp.zeros(0), -0.5 * z @ z
            if (proposal := self.target.proposal) is not None:
                level, log_scale = jax.vmap(draw_global)(proposal, uniform.reshape(terms, 3))
                log_q += jax.vmap(global_logpdf)(proposal, level, log_scale).sum()
            position = Position(level, log_scale, z)
            return IndependentState(position, self.target.logdensity(position) - log_q)

        passes = self.stride // self.width
        random = tuple(a.reshape(passes, self.width, a.shape[1]) for a in (z, uniform[:, 1:]))
        proposed = jax.lax.map(jax.vmap(one), random)
        return jax.tree.map(lambda a: a.reshape(self.stride, *a.shape[2:]), proposed), jnp.log(uniform[:, 0])
