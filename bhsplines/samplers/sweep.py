"""One iteration of the sampler, a jump and then a move within the level, and its tuning."""

import math
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array, pytree
from bhsplines.runtime.threads import library
from bhsplines.samplers import moves, reversible_jump
from bhsplines.samplers.reversible_jump import JumpProposal, JumpState, Position

QUARTER_TURN = math.pi / 2  # it gives an independent draw where the frame is exact
MAX_STEPS = 48  # of a trajectory, which bounds the time of an iteration
MAX_JUMPS = 4  # in an iteration, where they are seldom accepted
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread most evenly over a circle


class Target(Protocol):
    """A pytree that holds a posterior in whitened coordinates."""

    @property
    def size(self) -> int:
        """The length of z."""

    @property
    def proposal(self) -> JumpProposal | None:
        """None where there is no level to jump between."""

    def logdensity(self, position: Position) -> Array: ...

    def draw(self, position: Position) -> Any:
        """What to keep of a position."""


class Tuning(NamedTuple):
    """The mix of moves. The defaults are those of the warm-up, which tries them all."""

    adapting: bool = True  # learn each chain's step size, in place of `step_size`
    target_acceptance: float = 0.8
    step_size: float = 1.0
    turn: float = QUARTER_TURN  # the length of an HMC trajectory
    hmc_period: int = 1  # HMC runs on every this-many-th iteration
    fresh_moves: int = 1
    jumps: int = 1
    global_rate: float = 1.0
    local_rate: float = 0.0


class Rates(NamedTuple):
    """Acceptance rates in one iteration."""

    jump: Array
    fresh: Array
    hmc: Array

    def named(self) -> dict[str, Array]:
        """The moves' rates are NaN in iterations that skip them."""
        return {
            "acceptance_rate": self.jump,
            "fresh_acceptance_rate": self.fresh,
            "hmc_acceptance_rate": self.hmc,
        }


class SweepState(NamedTuple):
    chain: JumpState
    adaptation: Any  # BlackJAX's dual averaging


@pytree
class Sweep:
    """The jump and the moves within a level, as a kernel for `Chains`."""

    target: Target
    tuning: Tuning

    def start(self, rng_key: Array) -> SweepState:
        """A draw from the frames. Its log-density is left at -inf, for the first step to fill in."""
        proposal = self.target.proposal
        terms = 0 if proposal is None else len(proposal.width)
        normal = jax.random.normal(rng_key, (self.target.size + 3 * terms,))
        level, log_scale = jnp.zeros(0, int), jnp.zeros(0)
        if proposal is not None:
            uniform = jax.nn.sigmoid(normal[self.target.size :]).reshape(terms, 3)
            level, log_scale = jax.vmap(reversible_jump.draw_global)(
                reversible_jump.sharpened(proposal), uniform
            )
        chain = JumpState(Position(level, log_scale, 0.5 * normal[: self.target.size]), jnp.array(-jnp.inf))
        adaptation = _dual_averaging(0.8)[0](self.tuning.step_size / 10)  # it shrinks towards 10 times this
        return SweepState(chain, adaptation._replace(log_step_size=jnp.log(self.tuning.step_size)))

    def step(
        self, rng_key: Array, iteration: Array, state: SweepState
    ) -> tuple[SweepState, tuple[Any, Rates]]:
        tuning, (chain, adaptation) = self.tuning, state
        logdensity_fn = jax.jit(self.target.logdensity)  # traced once for its several uses
        keys = jax.random.split(rng_key, 2 + MAX_JUMPS)

        def repeat(times: Array, move: Any, chain: JumpState) -> tuple[JumpState, Array]:
            return jax.lax.fori_loop(0, times, lambda i, carry: move(i, carry[0]), (chain, jnp.nan))

        def jump(i: Array, chain: JumpState) -> tuple[JumpState, Array]:
            rates = tuning.global_rate, tuning.local_rate
            chain, info = reversible_jump.build_kernel()(
                keys[2 + i], chain, logdensity_fn, self.target.proposal, *rates
            )
            return chain, info.acceptance_rate

        # Now and then a much shorter step, to leave places where the usual one is unstable.
        shrink = 1 - 0.8 * (iteration * _GOLDEN % 1) ** 4
        step_size = shrink * jnp.where(tuning.adapting, jnp.exp(adaptation.log_step_size), tuning.step_size)
        steps = jnp.ceil(tuning.turn / step_size).clip(1, MAX_STEPS).astype(int)
        is_started = chain.logdensity > -jnp.inf  # if not, a step of size zero evaluates the start
        step_size = is_started * jnp.minimum(step_size, tuning.turn / steps)

        chain, fresh_rate = repeat(
            is_started * tuning.fresh_moves, lambda _, c: moves.fresh_move(keys[0], c, logdensity_fn), chain
        )
        chain, hmc_rate = repeat(
            (iteration % tuning.hmc_period == 0).astype(int),
            lambda _, c: moves.hmc_move(keys[1], c, logdensity_fn, step_size, steps),
            chain,
        )
        chain, jump_rate = (chain, 1.0) if self.target.proposal is None else repeat(tuning.jumps, jump, chain)

        adaptation = _dual_averaging(tuning.target_acceptance, gamma=0.2)[1](adaptation, hmc_rate)
        adaptation = adaptation._replace(log_step_size=jnp.minimum(adaptation.log_step_size, 1.0))
        rates = Rates(jnp.asarray(jump_rate), fresh_rate, hmc_rate)
        return SweepState(chain, adaptation), (self.target.draw(chain.position), rates)


def _dual_averaging(target: Array, **options: float) -> tuple:
    return library("blackjax.adaptation.step_size").dual_averaging_adaptation(target, **options)


def choose_tuning(warm_up: Tuning, state: SweepState, rates: Rates, terms: int) -> Tuning:
    """The mix of moves to sample with, from a warm-up's final states and (chain, iteration) rates."""
    jump, fresh = float(np.mean(rates.jump)), float(np.mean(rates.fresh))
    step_size = float(np.exp(np.median(state.adaptation.log_step_size_avg)))
    # Where moving every term at once is seldom accepted, move fewer, more often, and more locally.
    share = (
        1.0 if jump > 0.4 else max(0.5, 1 / max(terms, 1)) if jump > 0.1 else min(1.0, 1.5 / max(terms, 1))
    )
    local = 0.05 if jump > 0.4 else 0.3
    return warm_up._replace(
        adapting=False,
        step_size=step_size,
        hmc_period=5 if fresh > 0.6 else 1,
        fresh_moves=int(fresh > 0.3),
        jumps=1 if jump > 0.55 else 2 if jump > 0.3 else MAX_JUMPS,
        global_rate=share * (1 - local),
        local_rate=share * local,
    )
