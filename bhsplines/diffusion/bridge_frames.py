"""Frames for a drift and a sigma that the likelihood ties together, from one joint expansion.

The expansion is in the parameters of each term's top level, linear parameters first. Lower levels
are lifted there: exactly for a series, and by least squares for splines.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular

from bhsplines.diffusion.likelihood import BridgedDiffusion
from bhsplines.likelihoods import Coefficients, Parameters, Regression
from bhsplines.priors import Term
from bhsplines.priors.series import SeriesTerm
from bhsplines.runtime.arrays import Array, row
from bhsplines.samplers.pilot import split
from bhsplines.samplers.reversible_jump import JumpProposal, build_proposal
from bhsplines.samplers.term_frames import TermFrame, log_posterior_table, scale_grid

Lift = tuple[Array, ...]  # per term, (levels, size, size): from a level's parameters to the top level's


class BridgeExpansion(NamedTuple):
    """A log-likelihood score @ x - x @ gram @ x / 2, made at `point`."""

    point: Array
    gram: Array
    score: Array


class Frame(NamedTuple):
    """At given levels and scales, the parameters are root'^-1 (pull + z)."""

    root: Array
    pull: Array
    lift: Array

    def place(self, z: Array) -> tuple[Array, Array]:
        """The flat parameters, and the log-Jacobian of the map."""
        flat = solve_triangular(self.root, self.pull + z, trans="T", lower=True)
        return flat, -jnp.sum(jnp.log(jnp.diag(self.root)))


class LevelTable(NamedTuple):
    """One term's log p(level, log s) as a function of the score, with the other parameters integrated out."""

    at_zero: Array  # (levels, cells), for a score of zero
    curvature: Array  # (levels, size)
    projection: Array  # (levels, size, parameters): from the score to each level's pull
    lowest: Array
    width: Array
    log_scales: Array  # (cells,)
    neighbours: Array

    def log_posterior(self, score: Array) -> Array:
        gain = 0.5 / (self.curvature[:, None] + jnp.exp(-2 * self.log_scales)[None, :, None])
        return self.at_zero + jnp.sum(gain * (self.projection @ score)[:, None] ** 2, axis=2)


def parameter_design(term: Term, features: np.ndarray, level: int) -> np.ndarray:
    """The function that each parameter multiplies: (parameters, points)."""
    coefficients = np.array([term.coefficients(v, level) for v in np.eye(term.size)])
    return coefficients @ term.basis.design(features, term.axis_levels[level])


def lift_of(term: Term) -> np.ndarray:
    """For each level, the top-level parameters of the nearest function."""
    if isinstance(term, SeriesTerm):
        return np.eye(term.size) * (term.weights > 0)[:, None]
    features = term.basis.features(np.linspace(0, 1, 8 * term.size)[:, None])
    values = [parameter_design(term, features, level) for level in range(len(term.axis_levels))]
    return np.linalg.pinv(values[-1].T, rtol=1e-9) @ np.array(values).transpose(0, 2, 1)


def coefficients_at(model: Regression, point: Array) -> Coefficients:
    """The coefficients of flat top-level parameters."""
    top = jnp.array([len(term.axis_levels) - 1 for term in model.terms])
    return model.coefficients(Parameters(*split(model, point), top, None))


def log_likelihood_at(point: Array, diffusion: BridgedDiffusion, bridges: Array) -> Array:
    return diffusion.log_likelihood(coefficients_at(diffusion.model, point), bridges)


def _prior_precision(model: Regression, log_scale: Array) -> Array:
    smooth = [jnp.full(term.size, jnp.exp(-2 * log_scale[i])) for i, term in enumerate(model.terms)]
    return jnp.concatenate([jnp.diag(model.linear_prior.root) ** 2, *smooth])


def _lifted(
    model: Regression, lift: Lift, gram: Array, level: Array, log_scale: Array
) -> tuple[Array, Array]:
    """The map to the top levels, and the posterior precision of the parameters."""
    blocks = [row(table, level[i]) for i, table in enumerate(lift)]
    matrix = block_diag(jnp.eye(len(model.linear_prior.target)), *blocks)
    return matrix, matrix.T @ gram @ matrix + jnp.diag(_prior_precision(model, log_scale))


def frame_at(
    model: Regression, lift: Lift, expansion: BridgeExpansion, level: Array, log_scale: Array
) -> Frame:
    """The Gaussian posterior under the expansion. A triangular root keeps z's meaning in a jump."""
    matrix, precision = _lifted(model, lift, expansion.gram, level, log_scale)
    root = jnp.linalg.cholesky(precision)
    return Frame(root, solve_triangular(root, expansion.score @ matrix, lower=True), matrix)


def secant_gram(
    model: Regression,
    gradient_fn: Callable[[Array], Array],
    point: Array,
    gram: Array,
    log_scale: Array,
    reach: Array,
) -> tuple[Array, Array]:
    """The gradient at `point`, and a positive curvature from gradients `reach` posterior sds away.

    That averages the curvature over the posterior's spread, and steps over the kinks of the tables.
    """
    root = jnp.linalg.cholesky(gram + jnp.diag(_prior_precision(model, log_scale)))
    steps = reach * solve_triangular(root, jnp.eye(len(root)), lower=True)
    gradients = jax.lax.map(gradient_fn, point[None] + jnp.concatenate([steps, -steps, 0 * steps[:1]]))
    whitened = jnp.nan_to_num((gradients[len(root) : -1] - gradients[: len(root)]) @ steps.T / (2 * reach**2))
    values, vectors = jnp.linalg.eigh(whitened)  # of its symmetric part
    vectors = root @ vectors
    return gradients[-1], (vectors * jnp.abs(values)[None]) @ vectors.T


def level_tables(
    model: Regression, lift: Lift, gram: Array, level: Array, log_scale: Array
) -> tuple[LevelTable, ...]:
    """Each term's table, with the other term at the given level and scale."""
    matrix, precision = _lifted(model, lift, gram, level, log_scale)
    tables, start = [], len(model.linear_prior.target)
    for i, term in enumerate(model.terms):
        own = np.arange(start, start := start + term.size)
        rest = np.setdiff1d(np.arange(len(gram)), own)
        solved = jax.scipy.linalg.solve(precision[rest][:, rest], matrix[:, rest].T, assume_a="pos")
        residual = np.eye(len(gram))[own] - gram[own] @ matrix[:, rest] @ solved
        lifted = jnp.swapaxes(lift[i], 1, 2)
        # One at a time: batched calls that run side by side can deadlock XLA's CPU thread pool.
        curvature, vectors = jax.lax.map(jnp.linalg.eigh, lifted @ (residual @ gram[:, own])[None] @ lift[i])
        curvature = jnp.abs(curvature)
        frames = TermFrame(vectors, curvature, jnp.zeros_like(curvature), *jnp.zeros((2, len(curvature))))
        grid = scale_grid(term, log_scale[i])
        projection = jnp.swapaxes(vectors, 1, 2) @ lifted @ residual[None]
        at_zero = log_posterior_table(term, frames, grid[2])
        tables.append(LevelTable(at_zero, curvature, projection, *grid, term.neighbours()))
    return tuple(tables)


def level_proposal(tables: tuple[LevelTable, ...], score: Array) -> JumpProposal:
    return build_proposal(
        [table.log_posterior(score) for table in tables],
        jnp.stack([table.lowest for table in tables]),
        jnp.stack([table.width for table in tables]),
        [table.neighbours for table in tables],
    )
