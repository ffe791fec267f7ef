"""Sample a diffusion's drift and sigma together with the bridges between its observations.

An iteration refreshes every interval's bridge at once, and then moves all parameters given the bridges
with the generic `Sweep`. Its frames come from a second-order expansion of the log-likelihood about a
pilot. The curvature is frozen, and the gradient is taken afresh for each new set of bridges, so the
frames follow the conditional posterior. They only propose: the target is exact.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bhsplines.diffusion.bridge_frames import (
    BridgeExpansion,
    Frame,
    LevelTable,
    Lift,
    frame_at,
    level_proposal,
    log_likelihood_at,
)
from bhsplines.diffusion.lamperti import Lamperti
from bhsplines.diffusion.likelihood import BridgedDiffusion
from bhsplines.likelihoods import Parameters
from bhsplines.runtime.arrays import Array, pytree
from bhsplines.samplers.pilot import split
from bhsplines.samplers.reversible_jump import JumpProposal, JumpState, Position
from bhsplines.samplers.sweep import Sweep, SweepState, Tuning
from bhsplines.samplers.whitened import Draw

LOCAL_SHARE = 0.15  # of bridge proposals stay near the old bridge, for intervals where fresh ones fail
LOCAL_MEMORY = 0.95


def refresh_bridges(rng_key: Array, diffusion: BridgedDiffusion, tables: Lamperti, bridges: Array) -> Array:
    """One Metropolis step for each interval's bridge.

    The proposal, memory x old + sqrt(1 - memory^2) x fresh, preserves N(0, I).
    """
    fresh_key, uniform_key = jax.random.split(rng_key)
    choice, threshold = jax.random.uniform(uniform_key, (2, bridges.shape[1]))
    memory = jnp.where(choice < LOCAL_SHARE, LOCAL_MEMORY, 0.0)[None]
    proposed = memory * bridges + jnp.sqrt(1 - memory**2) * jax.random.normal(fresh_key, bridges.shape)
    new, old = jax.lax.map(lambda b: diffusion.log_weights(tables, b), jnp.stack([proposed, bridges]))
    return jnp.where((threshold < jnp.exp(new - old))[None], proposed, bridges)


@pytree
class GivenBridges:
    """The posterior of the levels, scales and whitened coefficients, given the bridges: a `Target`."""

    diffusion: BridgedDiffusion
    lift: Lift
    expansion: BridgeExpansion
    tables: tuple[LevelTable, ...]
    bridges: Array

    @property
    def size(self) -> int:
        return len(self.expansion.score)

    @property
    def proposal(self) -> JumpProposal:
        return level_proposal(self.tables, self.expansion.score)

    def frame(self, position: Position) -> Frame:
        return frame_at(self.diffusion.model, self.lift, self.expansion, position.level, position.log_scale)

    def place(self, position: Position) -> tuple[Parameters, Array]:
        """The parameters at a position, and the log-Jacobian of the map."""
        flat, log_jacobian = self.frame(position).place(position.z)
        return Parameters(
            *split(self.diffusion.model, flat), position.level, position.log_scale
        ), log_jacobian

    def logdensity(self, position: Position) -> Array:
        model = self.diffusion.model
        parameters, log_jacobian = self.place(position)
        log_likelihood = self.diffusion.log_likelihood(model.coefficients(parameters), self.bridges)
        return model.log_prior(parameters) + log_likelihood + log_jacobian

    def draw(self, position: Position) -> Draw:
        return Draw(self.diffusion.model.coefficients(self.place(position)[0]), position.log_scale)

    def with_bridges(self, bridges: Array) -> "GivenBridges":
        """The target given other bridges, with frames that follow them."""
        point, gram, _ = self.expansion
        gradient = jax.grad(log_likelihood_at)(point, self.diffusion, bridges)
        return dataclasses.replace(
            self, expansion=BridgeExpansion(point, gram, gradient + gram @ point), bridges=bridges
        )


class BridgeState(NamedTuple):
    sweep: SweepState
    bridges: Array
    score: Array  # of the expansion, given these bridges


@pytree
class BridgeSweep:
    """A refresh of the bridges and then a `Sweep` given them, as a kernel for `Chains`."""

    target: GivenBridges  # with the pilot's bridges, from which every chain starts
    tuning: Tuning

    def start(self, rng_key: Array) -> BridgeState:
        sweep = Sweep(self.target, self.tuning).start(rng_key)
        return BridgeState(sweep, self.target.bridges, self.target.expansion.score)

    def step(self, rng_key: Array, iteration: Array, state: BridgeState) -> tuple[BridgeState, Any]:
        bridge_key, sweep_key = jax.random.split(rng_key)
        old = dataclasses.replace(self.target, expansion=self.target.expansion._replace(score=state.score))
        position = state.sweep.chain.position
        tables = old.diffusion.tables(old.draw(position).coefficients)[0]
        bridges = refresh_bridges(bridge_key, old.diffusion, tables, state.bridges)
        new = old.with_bridges(bridges)
        # The frames have moved and the coefficients must not, so z makes up the difference.
        position = position._replace(z=position.z + old.frame(position).pull - new.frame(position).pull)
        sweep = state.sweep._replace(chain=JumpState(position, new.logdensity(position)))
        sweep, kept = Sweep(new, self.tuning).step(sweep_key, iteration, sweep)
        return BridgeState(sweep, bridges, new.expansion.score), kept
