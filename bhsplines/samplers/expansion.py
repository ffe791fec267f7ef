"""Second-order expansions of a regression's log-likelihood, point by point.

The likelihood depends on three predictors, here called sides: the mean, sigma's eta, and the law's
parameter. Derivatives are averaged over the posterior spread of the first two, as in Gaussian variational
inference. That centres the frames on the posterior's mean, not its mode, which for sigma is biased
low and runs to zero wherever the mean can fit a row exactly.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.likelihoods import Points, Regression
from bhsplines.runtime.arrays import Array, apart, row

MEAN, SIGMA, LAW = range(3)
LOOSE_ETA = 0.5  # a posterior sd of eta at which sigma counts as poorly known


class Spread(NamedTuple):
    """Posterior standard deviations of the predictors."""

    mean: Array  # (rows, points)
    eta: Array  # (points,)


class Expansion(NamedTuple):
    gradient: Array  # (sides, rows, points)
    curvature: Array  # (sides, sides, rows, points): minus the second derivatives


def side_of(model: Regression, term: int) -> int:
    return MEAN if term < model.mean_terms else SIGMA


def _smoothed_row(model: Regression, at: tuple[Array, ...], points: Points, spread: Spread) -> Array:
    """Each row's log-likelihood (rows, points), averaged over one sd up and down in each predictor."""
    residual, count = points.y - at[MEAN], points.count[None] / len(points.y)
    of_law = at[LAW] if model.law.prior else 0.0
    if not model.law.is_gaussian:
        squares = [(residual + sign * spread.mean) ** 2 for sign in (-1, 1)]
    else:  # linear in the square, so its average is enough
        squares = [residual**2 + spread.mean**2]
    values = [
        model.point_logpdf(points.weight * square, at[SIGMA] + sign * spread.eta[None], of_law, count)
        for square in squares
        for sign in (-1, 1)
    ]
    return sum(values) / len(values)


def _sides(model: Regression, predictors: tuple[Array, Array, Array]) -> tuple[Array, ...]:
    mean, eta, of_law = predictors
    return (mean, eta[None], of_law)[: 2 + len(model.law.prior)]


def smoothed_log_likelihood(
    model: Regression, predictors: tuple[Array, Array, Array], points: Points, spread: Spread
) -> Array:
    return _smoothed_row(model, _sides(model, predictors), points, spread).sum()


def expand(
    model: Regression, predictors: tuple[Array, Array, Array], points: Points, spread: Spread
) -> Expansion:
    """The first two derivatives of each row's smoothed log-likelihood in the predictors."""
    at = _sides(model, predictors)

    def derivative(fn: functools.partial, side: int, x: tuple[Array, ...]) -> Array:
        # Rows do not interact, so one tangent of ones gives every row's own derivative.
        moved = lambda value: fn((*x[:side], value, *x[side + 1 :]))  # noqa: E731
        return jax.jvp(moved, (x[side],), (jnp.ones_like(x[side]),))[1]

    each = functools.partial(_smoothed_row, model, points=points, spread=spread)
    first = [functools.partial(derivative, each, side) for side in range(len(at))]
    second = {(a, b): -derivative(first[a], b, at) for a in range(len(at)) for b in range(a + 1)}
    curvature = [[second[max(a, b), min(a, b)] for b in range(len(at))] for a in range(len(at))]
    return Expansion(jnp.stack([fn(at) for fn in first]), jnp.array(curvature))


def guard(expansion: Expansion, points: Points, spread: Spread) -> Expansion:
    """Add curvature in eta at points where sigma is poorly known and the residuals are small.

    The quadratic expansion of such a point's log-likelihood is nearly linear, so it grows without bound as
    sigma falls. Fine levels and large scales would then get far too high an approximate evidence.
    """
    slope = jnp.minimum(expansion.gradient[SIGMA].sum(0), 0.0)
    extra = jnp.minimum(spread.eta / LOOSE_ETA, 1.0) ** 2 * slope**2 / jnp.maximum(points.count, 1.0)
    return expansion._replace(curvature=expansion.curvature.at[SIGMA, SIGMA, 0].add(extra))


def linear_designs(model: Regression, points: Points) -> list[Array]:
    """Per side, the linear parameters' design: (parameters, rows or 1, points)."""
    ones = jnp.ones((1, 1, len(points.count)))
    return [points.mean_linear, points.sigma_linear[:, None], ones][: 2 + len(model.law.prior)]


def reach(model: Regression, term: int, points: Points) -> Array:
    """How much of a term's value at a point enters each row's predictor: (rows or 1, points)."""
    ones = jnp.ones((1, len(points.count)))
    return points.reach if side_of(model, term) == MEAN and points.reach is not None else ones


def designs(model: Regression, level: Array, points: Points) -> list[Array]:
    """Per side, the design of its linear and then its smooth coefficients."""
    sides = [[design] for design in linear_designs(model, points)]
    for i, (term, by) in enumerate(zip(model.terms, points.by, strict=True)):
        blocks, levels = sides[side_of(model, i)], row(term.axis_levels, level[i])
        design = apart(functools.partial(term.basis.design, points.features[i], levels), points.count)
        block = design[:, None] * (reach(model, i, points) * (1.0 if by is None else by[None]))[None]
        blocks.append(jnp.broadcast_to(block, (len(block), *blocks[0].shape[1:])))
    return [jnp.concatenate(blocks) for blocks in sides]


def side_order(model: Regression, points: Points) -> np.ndarray:
    """Where each coefficient, linear ones first and then term by term, stands among `designs`."""
    linear = (len(points.mean_linear), len(points.sigma_linear), len(model.law.prior))
    sides = [MEAN, SIGMA, LAW, *(side_of(model, i) for i in range(len(model.terms)))]
    labels = np.repeat(sides, [*linear, *(term.size for term in model.terms)])
    return np.argsort(np.argsort(labels, kind="stable"))


def weighted_gram(left: Array, weight: Array, right: Array) -> Array:
    """sum over rows and points of left weight right', for designs (size, rows or 1, points)."""
    if left.shape[1] < right.shape[1]:
        return weighted_gram(right, weight, left).T
    if left.shape[1] == 1:
        weight = weight.sum(0, keepdims=True)
    weighted = left * weight[None]
    if right.shape[1] == 1:
        weighted = weighted.sum(1, keepdims=True)
    return jnp.tensordot(weighted, right, ((1, 2), (1, 2)))


def project(design: Array, values: Array) -> Array:
    """sum over rows and points of design times values (rows, points)."""
    return jnp.tensordot(design, values if design.shape[1] > 1 else values.sum(0, keepdims=True), 2)
