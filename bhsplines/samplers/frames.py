"""Find the frames that whiten a regression's posterior at every level and scale.

A frame is a Laplace approximation N(m, P^-1) to the parameters' posterior given a level and a scale. The
sampler moves z in m + P^(-1/2) z, which is close to N(0, I) at every level.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from bhsplines.bases.fine_grid import FineGrid
from bhsplines.likelihoods import Parameters, Points, Regression
from bhsplines.likelihoods.points import sum_chunks
from bhsplines.priors import Term
from bhsplines.runtime.arrays import Array, row
from bhsplines.samplers import expansion as ex
from bhsplines.samplers.linalg import eigh, inverse_cholesky
from bhsplines.samplers.pilot import (
    coefficient_jacobian,
    fit_pilot,
    prior_precision,
)
from bhsplines.samplers.reversible_jump import build_proposal
from bhsplines.samplers.term_frames import TermFrame, log_posterior_table, scale_grid, term_frame
from bhsplines.samplers.whitened import Frames

WIDENING = 1.5  # how far sigma's frames are widened, once it is poorly known somewhere


class Survey(NamedTuple):
    """What finding the frames revealed."""

    level_probabilities: tuple[Array, ...]  # per term, approximate
    highest_eta: Array
    bound: Array  # the pilot's, on the log-evidence


def find_frames(
    model: Regression,
    points: Points,
    level: Array,
    start: Array | None = None,
    log_scale: Array | None = None,
) -> tuple[Frames, Survey]:
    """Fit a pilot at `level`, expand the likelihood about it, and solve that problem at every level."""
    pilot = fit_pilot(
        model, points, level, jnp.zeros(len(points.mean_linear)) if start is None else start, log_scale
    )
    parameters = pilot.parameters
    coefficients = model.coefficients(parameters)
    predictors = model.predictors(coefficients, points)
    expansion = ex.guard(ex.expand(model, predictors, points, pilot.spread), points, pilot.spread)
    gradient, precision = _joint_expansion(model, points, parameters, expansion)

    size = len(parameters.linear)
    linear_root = _inverse_root(precision[:size, :size])
    # In terms of w = linear_root^-1 (linear - pilot), the linear block has unit curvature.
    to_whitened = (jax.jacfwd(model.linear_prior.coefficients)(parameters.linear) @ linear_root).T
    linear_score = (gradient[:size] + jax.grad(model.linear_prior.log_prior)(parameters.linear)) @ linear_root

    loosest = jnp.max(pilot.spread.eta, where=points.count != 0, initial=0.0)
    widening = WIDENING * jnp.minimum(loosest / ex.LOOSE_ETA, 1.0) ** 2
    shift, terms, coupling = linear_score, [], []
    for i, value in enumerate(model.term_values(coefficients, points)):
        frames, cross, at_pilot = _frames_of_term(
            model, i, points, expansion, widening, value, to_whitened, linear_score
        )
        terms.append(frames)
        coupling.append(jnp.einsum("ab,lbc->lac", linear_root, cross))
        shift += at_pilot

    grids = [scale_grid(term, parameters.log_scale[i]) for i, term in enumerate(model.terms)]
    tables = [log_posterior_table(term, terms[i], grids[i][2]) for i, term in enumerate(model.terms)]
    proposal = mixing = None
    if tables:
        lowest, width = (jnp.stack([grid[part] for grid in grids]) for part in (0, 1))
        proposal = build_proposal(tables, lowest, width, [term.neighbours() for term in model.terms])
    if len(tables) > 1:
        mixing = _mixing(model, parameters, terms, precision, linear_root)
    probabilities = tuple(
        jax.nn.softmax(jnp.nan_to_num(table, nan=-jnp.inf), axis=None).sum(1) for table in tables
    )
    return (
        Frames(
            tuple(terms),
            mixing,
            parameters.linear + linear_root @ shift,
            linear_root,
            tuple(coupling),
            proposal,
        ),
        Survey(
            probabilities,
            jnp.max(predictors[ex.SIGMA], where=points.count != 0, initial=-jnp.inf),
            pilot.bound,
        ),
    )


def _joint_expansion(
    model: Regression, points: Points, parameters: Parameters, expansion: ex.Expansion
) -> tuple[Array, Array]:
    """The likelihood's gradient and the posterior's precision in all parameters, at the pilot."""

    def sums(chunk: tuple[Points, ex.Expansion]) -> tuple[Array, Array]:
        points, (gradient, curvature) = chunk
        sides = list(enumerate(ex.designs(model, parameters.level, points)))
        lower = {(a, b): ex.weighted_gram(x, curvature[a, b], y) for a, x in sides for b, y in sides[: a + 1]}
        blocks = [[lower[a, b] if b <= a else lower[b, a].T for b, _ in sides] for a, _ in sides]
        return jnp.concatenate([ex.project(x, gradient[a]) for a, x in sides]), jnp.block(blocks)

    gradient, curvature = sum_chunks(sums, (points, expansion))
    jacobian = coefficient_jacobian(model, parameters)[np.argsort(ex.side_order(model, points))]
    return gradient @ jacobian, jacobian.T @ curvature @ jacobian + prior_precision(model, parameters)


def _frames_of_term(
    model: Regression,
    index: int,
    points: Points,
    expansion: ex.Expansion,
    widening: Array,
    value: Array,
    to_whitened: Array,
    linear_score: Array,
) -> tuple[TermFrame, Array, Array]:
    """A term's frames, with the linear block integrated out and the other terms held at the pilot.

    Also returns the term's cross-curvature with the whitened linear block, at each level and
    applied to the pilot's own `value`.
    """
    side, reach = ex.side_of(model, index), ex.reach(model, index, points)
    weight = jnp.sum(expansion.curvature[side, side] * reach**2, axis=0)
    score = jnp.sum(expansion.gradient[side] * reach, axis=0) + weight * value
    cross = jnp.concatenate(
        [
            jnp.sum(design * (expansion.curvature[side, other] * reach)[None], axis=1)
            for other, design in enumerate(ex.linear_designs(model, points))
        ]
    )
    at_pilot = to_whitened @ (cross @ value)

    sums = _sums_by_level(model.terms[index], points.features[index], points.by[index], weight, score, cross)

    def at_level(level: Array) -> tuple[TermFrame, Array]:
        gram, projected = sums(row(model.terms[index].axis_levels, level))
        pull, coupled = projected[0], projected[1:]
        coupled = to_whitened @ coupled
        gram, pull = gram - coupled.T @ coupled, pull - (linear_score + at_pilot) @ coupled
        return term_frame(model.terms[index], level, gram, pull, widening * (side == ex.SIGMA)), coupled

    frames, coupled = jax.lax.map(at_level, jnp.arange(len(model.terms[index].axis_levels)))
    return frames, coupled, at_pilot


def _sums_by_level(
    term: Term, features: Array, by: Array | None, weight: Array, score: Array, cross: Array
) -> Callable[[Array], tuple[Array, Array]]:
    """From levels to the basis's Gram matrix under `weight`, and its sums with `score` and `cross`."""
    by = jnp.ones_like(weight) if by is None else by
    arrays = features, jnp.vstack([weight * by, score, cross]) * by[None]
    if (grid := FineGrid.under(term.basis, len(weight))) is not None:  # then the points are read only once
        lumped = sum_chunks(lambda chunk: grid.lump(*chunk), arrays)
        if len(grid.cells) > 1:
            return functools.partial(grid.sums, term.basis, lumped[0], lumped[1:])
        arrays = grid.nodes[0][None], lumped

    def over_points(levels: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        design, weights = term.basis.design(chunk[0], levels), chunk[1]
        sums = jnp.concatenate([design * weights[:1], weights[1:]]) @ design.T
        return sums[: len(design)], sums[len(design) :]

    return lambda levels: sum_chunks(functools.partial(over_points, levels), arrays)


def _inverse_root(precision: Array) -> Array:
    """R with R R' the inverse of `precision`, whose eigenvalues are first made positive."""
    scale = jax.lax.rsqrt(jnp.abs(jnp.diag(precision)))
    values, vectors = eigh(precision * jnp.outer(scale, scale))
    return scale[:, None] * (vectors * jax.lax.rsqrt(jnp.abs(values) + 1e-14)[None]) @ vectors.T


def _mixing(
    model: Regression, parameters: Parameters, frames: list[TermFrame], precision: Array, linear_root: Array
) -> Array:
    """A triangular root of the covariance that is left between the terms' own z, at the pilot.

    Low frequencies depend on high ones and not the reverse, so dropping the frequencies that a
    level lacks leaves the right conditional law for the rest.
    """
    start = len(linear_root)
    cross = linear_root.T @ precision[:start, start:]
    marginal = precision[start:, start:] - cross.T @ cross
    ends = np.cumsum([term.size for term in model.terms])
    blocks = [slice(end - term.size, end) for end, term in zip(ends, model.terms, strict=True)]
    roots = []
    for i, frame in enumerate(frames):
        at_pilot = frame.at(parameters.level[i])
        roots.append(jax.jacfwd(at_pilot.place)(at_pilot.pull, parameters.log_scale[i])[0])
    root = block_diag(*roots)
    whitened = root @ marginal @ root
    for block in blocks:  # each term's own frame has already whitened its block
        whitened = whitened.at[block, block].set(jnp.eye(block.stop - block.start))
    values, vectors = eigh(whitened)
    whitened = (vectors * jnp.maximum(jnp.abs(values), 1e-4)[None]) @ vectors.T
    order = np.argsort(np.concatenate([np.arange(term.size) for term in model.terms]), kind="stable")
    back = np.argsort(order)
    return inverse_cholesky(whitened[order][:, order]).T[back][:, back]
