"""A regression's posterior in whitened coordinates."""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.likelihoods import Coefficients, Parameters, Points, Regression
from bhsplines.likelihoods.pooled import PooledLikelihood
from bhsplines.runtime.arrays import Array, pytree, row
from bhsplines.samplers.pilot import membership, split
from bhsplines.samplers.reversible_jump import JumpProposal, Position
from bhsplines.samplers.term_frames import TermFrame

PROBES = 20  # points at which each curve must converge; a curve has few more free directions


def probe_points(d: int) -> np.ndarray:
    """A lattice (points, d) in the unit cube, whose projection on each axis is an even grid."""
    return np.outer(np.arange(PROBES), (1, 7, 9)[:d]) % PROBES / (PROBES - 1)


class Frames(NamedTuple):
    """The map from z to parameters. It is triangular: the terms first, then the linear block given them."""

    terms: tuple[TermFrame, ...]
    mixing: Array | None  # correlates the terms' z; triangular in order of frequency
    linear_mean: Array  # where every term is zero
    linear_root: Array
    coupling: tuple[Array, ...]  # per term, (levels, linear, coefficients)
    proposal: JumpProposal | None


class Draw(NamedTuple):
    coefficients: Coefficients
    log_scale: Array
    probes: tuple[Array, ...] = ()  # each term at `PROBES` points, by which its mixing is judged


@pytree
class WhitenedRegression:
    """The exact posterior of (levels, scales, z). Good frames make z close to N(0, I) at every level."""

    model: Regression
    points: Points
    frames: Frames
    pooled: PooledLikelihood = field(default_factory=PooledLikelihood)

    @property
    def size(self) -> int:
        return self.frames.linear_mean.shape[0] + sum(term.size for term in self.model.terms)

    @property
    def proposal(self) -> JumpProposal | None:
        return self.frames.proposal

    def place(self, position: Position) -> tuple[Parameters, Coefficients, Array]:
        """The parameters and coefficients at a position, and the parts of the map's log-Jacobian by term."""
        model, frames, level = self.model, self.frames, position.level
        z, start = position.z, len(frames.linear_mean)
        log_jacobians = jnp.zeros(len(model.terms))
        if frames.mixing is not None:
            used = jnp.concatenate([row(term.weights, level[i]) > 0 for i, term in enumerate(model.terms)])
            mixed = frames.mixing @ jnp.where(used, z[start:], 0.0)
            z = jnp.concatenate([z[:start], jnp.where(used, mixed, z[start:])])
            log_jacobians += membership(model)[:, start:] @ (used * jnp.log(jnp.diag(frames.mixing)))
        z_linear, z_smooth = split(model, z)
        linear, smooth, coefficients = frames.linear_mean + frames.linear_root @ z_linear, [], []
        for i, term in enumerate(model.terms):
            v, log_det = frames.terms[i].at(level[i]).place(z_smooth[i], position.log_scale[i])
            smooth.append(v)
            coefficients.append(term.coefficients(v, level[i]))
            linear -= frames.coupling[i][level[i]] @ coefficients[i]
            log_jacobians = log_jacobians.at[i].add(log_det)
        parameters = Parameters(linear, tuple(smooth), level, position.log_scale)
        return (
            parameters,
            Coefficients(model.linear_prior.coefficients(linear), tuple(coefficients), level),
            log_jacobians,
        )

    def logdensity(self, position: Position) -> Array:
        log_prior, coefficients = self._log_prior(position)
        return log_prior + self.model.log_likelihood(coefficients, self.points)

    def draw(self, position: Position) -> Draw:
        """What is kept of a position."""
        return self._kept(self.place(position)[1], position.log_scale)

    def weigh(self, pool: Position) -> tuple[Array, Draw]:
        log_priors, coefficients = jax.vmap(self._log_prior)(pool)
        log_likelihoods = self.pooled(self.model, coefficients, self.points)
        return log_priors + log_likelihoods, jax.vmap(self._kept)(coefficients, pool.log_scale)

    def _log_prior(self, position: Position) -> tuple[Array, Coefficients]:
        parameters, coefficients, log_jacobians = self.place(position)
        return self.model.log_prior(parameters) + log_jacobians.sum(), coefficients

    def _kept(self, coefficients: Coefficients, log_scale: Array) -> Draw:
        probes = []
        for i, term in enumerate(self.model.terms):
            x = probe_points(len(term.basis.shape))
            levels = row(term.axis_levels, coefficients.level[i])
            probes.append(term.basis.evaluate(coefficients.smooth[i], term.basis.features(x), levels))
        return Draw(coefficients, log_scale, tuple(probes))
