"""The pilot: a Gaussian fit at one level of each term, about which the frames expand the likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from bhsplines.arrays import Array
from bhsplines.likelihoods import Parameters, Points, Regression
from bhsplines.likelihoods.points import join_chunks, sum_chunks
from bhsplines.samplers import expansion as ex
from bhsplines.samplers.linalg import inverse_cholesky

MAX_ITERATIONS = 100
TOLERANCE = 0.01  # on the squared length of a Newton step, in posterior standard deviations
SCALE_TOLERANCE = 0.1  # on the change of a log-scale
MAX_ETA_SPREAD = 1.0


class Pilot(NamedTuple):
    parameters: Parameters
    spread: ex.Spread
    iterations: Array


def split(model: Regression, flat: Array) -> tuple[Array, tuple[Array, ...]]:
    """The linear block and each term's block of a vector that holds them in that order."""
    sizes = [len(model.linear_prior.target), *(term.size for term in model.terms)]
    linear, *smooth = jnp.split(flat, np.cumsum(sizes)[:-1])
    return linear, tuple(smooth)


def membership(model: Regression) -> np.ndarray:
    """Ones where a term owns a parameter: (terms, parameters)."""
    terms = np.arange(len(model.terms))
    owner = np.repeat([-1, *terms], [len(model.linear_prior.target), *(term.size for term in model.terms)])
    return 1.0 * (owner == terms[:, None])


def coefficient_jacobian(model: Regression, parameters: Parameters) -> Array:
    """d coefficients / d parameters, linear block first."""
    smooth = [
        jax.jacfwd(term.coefficients)(parameters.smooth[i], parameters.level[i])
        for i, term in enumerate(model.terms)
    ]
    return block_diag(jax.jacfwd(model.linear_prior.coefficients)(parameters.linear), *smooth)


def prior_precision(model: Regression, parameters: Parameters) -> Array:
    """The prior's curvature, with a normal law standing in for each term's."""
    smooth = [
        jnp.exp(-2 * parameters.log_scale[i]) * jnp.eye(term.size) for i, term in enumerate(model.terms)
    ]
    return block_diag(-jax.hessian(model.linear_prior.log_prior)(parameters.linear), *smooth)


def fit_pilot(model: Regression, points: Points, level: Array) -> Pilot:
    """Damped Newton steps on the coefficients, with fixed-point updates of the scales and spreads."""
    order = ex.side_order(model, points)
    members = membership(model)

    def unpack(x: Array, log_scale: Array) -> Parameters:
        return Parameters(*split(model, x), level, log_scale)

    def log_prior(x: Array, log_scale: Array) -> Array:
        smooth = -0.5 * jnp.exp(-2 * log_scale) @ (members @ x**2)
        return model.linear_prior.log_prior(split(model, x)[0]) + smooth

    def sums(chunk: tuple[Points, Array, Array]) -> tuple[Array, Array]:
        points, gradient, curvature = chunk
        sides = list(enumerate(ex.designs(model, level, points)))
        # Sides are treated as independent, and weights made positive, so each step goes uphill.
        weights = [
            jnp.abs(curvature[ex.MEAN]) * jnp.sign(points.weight),
            jnp.abs(curvature[ex.SIGMA]),
            *curvature[2:],
        ]
        blocks = [ex.weighted_gram(design, weights[side], design) for side, design in sides]
        blocks[ex.DF :] = map(jnp.abs, blocks[ex.DF :])
        return jnp.concatenate([ex.project(design, gradient[side]) for side, design in sides]), block_diag(
            *blocks
        )

    def spreads(covariance: Array) -> ex.Spread:
        def variances(points: Points) -> list[Array]:
            start, result = 0, []
            for design in ex.designs(model, level, points)[: ex.DF]:
                block = covariance[start : start + len(design), start : start + len(design)]
                result.append(jnp.sum(jnp.tensordot(block, design, 1) * design, axis=0))
                start += len(design)
            return result

        mean, eta = (jnp.sqrt(jnp.abs(variance)) for variance in join_chunks(variances, points))
        return ex.Spread(mean, jnp.minimum(eta[0], MAX_ETA_SPREAD))

    def iterate(carry: tuple) -> tuple:
        x, log_scale, spread, iterations, _ = carry

        def objective(x: Array) -> tuple[Array, tuple]:
            predictors = model.predictors(model.coefficients(unpack(x, log_scale)), points)
            return ex.smoothed_log_likelihood(model, predictors, points, spread) + log_prior(
                x, log_scale
            ), predictors

        value, predictors = objective(x)
        gradient, curvature = ex.expand(model, predictors, points, spread)
        own = jnp.stack([curvature[side, side] for side in range(len(curvature))])
        gradient, curvature = sum_chunks(sums, (points, gradient, own))
        jacobian = coefficient_jacobian(model, unpack(x, log_scale))[np.argsort(order)]
        precision = jacobian.T @ curvature @ jacobian + prior_precision(model, unpack(x, log_scale))
        root = inverse_cholesky(precision)
        whitened = root @ (gradient @ jacobian + jax.grad(log_prior)(x, log_scale))
        step = _backtrack(lambda size: objective(x + size * (whitened @ root))[0], value, whitened @ whitened)
        x = jnp.where(step > 0, x + step * (whitened @ root), x)

        freedom = members @ (1 - jnp.sum(root**2, axis=0) * (jnp.exp(-2 * log_scale) @ members))
        change = _scale_change(model, level, log_scale, members @ x**2, freedom)
        mapped = jacobian @ root.T
        settled = (step * whitened @ whitened < TOLERANCE) & jnp.all(jnp.abs(change) < SCALE_TOLERANCE)
        return x, log_scale + change, spreads(mapped @ mapped.T), iterations + 1, settled & (iterations > 0)

    log_scale = jnp.array(
        [0.0 if t.scale is None else t.scale.typical_log_scale() for t in model.terms], float
    )
    no_spread = ex.Spread(jnp.zeros_like(points.y), jnp.zeros_like(points.count))
    x, log_scale, spread, iterations, _ = jax.lax.while_loop(
        lambda carry: ~carry[4] & (carry[3] < MAX_ITERATIONS),
        iterate,
        (jnp.zeros(len(order)), log_scale, no_spread, 0, False),
    )
    return Pilot(unpack(x, log_scale), spread, iterations)


def _backtrack(objective: Callable[[Array], Array], start: Array, slope: Array) -> Array:
    """The first of 1, 1/2, 1/4, ... that gains a fair share of what the slope promises, or 0."""

    def shrink(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        size = carry[0] / 2
        return size, objective(size) >= start + 0.1 * size * slope

    size, found = jax.lax.while_loop(lambda carry: ~carry[1] & (carry[0] > 1e-9), shrink, (2.0, False))
    return jnp.where(found, size, 0.0)


def _scale_change(model: Regression, level: Array, log_scale: Array, squares: Array, freedom: Array) -> Array:
    """A Fellner-Schall step towards the mode of each log-scale, its prior included."""
    slope = jax.grad(
        lambda t: sum((term.log_hyperprior(level[i], t[i]) for i, term in enumerate(model.terms)), 0.0)
    )
    pull = slope(log_scale)
    up, down = squares * jnp.exp(-2 * log_scale) + jnp.maximum(pull, 0), freedom + jnp.maximum(-pull, 0)
    change = jnp.clip(0.5 * jnp.log((up + 1e-6) / (down + 1e-6)), -1.0, 1.0)
    return jnp.where(np.array([term.scale is not None for term in model.terms], bool), change, 0.0)
