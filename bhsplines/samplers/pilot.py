"""The pilot: a Gaussian fit at one level of each term, about which the frames expand the likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag

from bhsplines.likelihoods import Parameters, Points, Regression
from bhsplines.likelihoods.points import join_chunks, sum_chunks
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.samplers import expansion as ex
from bhsplines.samplers.linalg import inverse_cholesky

MAX_ITERATIONS = 150  # a guard; a poor pilot only slows the sampler
TOLERANCE = 0.01  # on the squared length of a Newton step, in posterior standard deviations
SCALE_TOLERANCE = 0.1  # on the change of a log-scale
MAX_ETA_SPREAD = 1.0  # an sd of eta, beyond which its normal approximation means little
BOX_MARGIN = 15.0  # softnesses outside a `Box`, where the fold's slope is down to 3e-7


class Pilot(NamedTuple):
    parameters: Parameters
    spread: ex.Spread
    bound: Array  # on the log-evidence at this level, by which starts are compared


class _Iterate(NamedTuple):
    x: Array  # all parameters, linear ones first
    log_scale: Array
    spread: ex.Spread
    is_held: Array
    count: Array = 0
    bound: Array = 0.0
    is_settled: Array = False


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
    return block_diag(model.linear_prior.curvature(parameters.linear), *smooth)


def typical_scales(model: Regression) -> Array:
    scales = [term.scale.typical_log_scale() if term.scale else 0.0 for term in model.terms]
    return namespace(*scales).array(scales, float)


def fit_pilot(
    model: Regression, points: Points, level: Array, start: Array, log_scale: Array | None = None
) -> Pilot:
    """Damped Newton steps on the coefficients, with fixed-point updates of the scales and spreads.

    `start` is the mean's linear parameters. Unless it is zero, the mean is held there until sigma
    has settled, so that the rows it fits badly lose their weight before they can pull it away.
    The scales start at `log_scale`, or at their priors' typical values.
    """
    order, members = ex.side_order(model, points), membership(model)
    of_mean = order < len(start) + members[: model.mean_terms].sum()

    def iterate(now: _Iterate) -> _Iterate:
        def unpack(x: Array) -> Parameters:
            return Parameters(*split(model, x), level, now.log_scale)

        def log_prior(x: Array) -> Array:
            smooth = -0.5 * jnp.exp(-2 * now.log_scale) @ (members @ x**2)
            return model.linear_prior.log_prior(unpack(x).linear) + smooth

        def objective(x: Array) -> tuple[Array, tuple]:
            predictors = model.predictors(model.coefficients(unpack(x)), points)
            log_likelihood = ex.smoothed_log_likelihood(model, predictors, points, now.spread)
            return log_likelihood + log_prior(x), predictors

        value, predictors = objective(now.x)
        gradient, curvature = _uphill_system(
            model, points, level, ex.expand(model, predictors, points, now.spread)
        )
        jacobian = coefficient_jacobian(model, unpack(now.x))[np.argsort(order)]
        root = inverse_cholesky(jacobian.T @ curvature @ jacobian + prior_precision(model, unpack(now.x)))
        whitened = jnp.where(
            now.is_held & of_mean, 0.0, root @ (gradient @ jacobian + jax.grad(log_prior)(now.x))
        )

        def moved(size: Array) -> Array:
            return model.linear_prior.near_box(now.x + size * (whitened @ root), BOX_MARGIN)

        step = _backtrack(lambda size: objective(moved(size))[0], value, whitened @ whitened)
        x = jnp.where(step > 0, moved(step), now.x)
        freedom = members @ (1 - jnp.sum(root**2, axis=0) * (jnp.exp(-2 * now.log_scale) @ members))
        change = _scale_change(model, level, now.log_scale, members @ x**2, freedom)
        spread = _spread(model, points, level, jacobian @ root.T)
        is_still = (step == 0) | (whitened @ whitened < TOLERANCE)
        is_settled = is_still & jnp.all(jnp.abs(change) < SCALE_TOLERANCE) & (now.count > 0)
        return _Iterate(
            x=x,
            log_scale=now.log_scale + change,
            spread=spread._replace(mean=~now.is_held * spread.mean),
            is_held=now.is_held & ~is_settled,
            count=now.count + 1,
            bound=value + jnp.log(jnp.diag(root)).sum() - jnp.sum(now.log_scale @ members),
            is_settled=is_settled & ~now.is_held,
        )

    first = _Iterate(
        x=model.linear_prior.near_box(jnp.zeros(len(order)).at[: len(start)].set(start), 0.0),
        log_scale=typical_scales(model) if log_scale is None else log_scale,
        spread=ex.Spread(jnp.zeros_like(points.y), jnp.zeros_like(points.count)),
        is_held=jnp.any(start != 0),
    )
    last = jax.lax.while_loop(lambda now: ~now.is_settled & (now.count < MAX_ITERATIONS), iterate, first)
    return Pilot(Parameters(*split(model, last.x), level, last.log_scale), last.spread, last.bound)


def _uphill_system(
    model: Regression, points: Points, level: Array, expansion: ex.Expansion
) -> tuple[Array, Array]:
    """The gradient in the coefficients, side by side, and a curvature that makes each step go uphill.

    For that, the sides are treated as independent and their weights made positive.
    """

    def sums(chunk: tuple[Points, Array, list[Array]]) -> tuple[Array, Array]:
        points, gradient, weights = chunk
        sides = list(enumerate(ex.designs(model, level, points)))
        blocks = [ex.weighted_gram(design, weights[side], design) for side, design in sides]
        blocks[ex.LAW :] = map(jnp.abs, blocks[ex.LAW :])
        projected = [ex.project(design, gradient[side]) for side, design in sides]
        return jnp.concatenate(projected), block_diag(*blocks)

    mean, eta, *of_law = (expansion.curvature[side, side] for side in range(len(expansion.gradient)))
    weights = [jnp.abs(mean) * jnp.sign(points.weight), jnp.abs(eta), *of_law]
    return sum_chunks(sums, (points, expansion.gradient, weights))


def _spread(model: Regression, points: Points, level: Array, root: Array) -> ex.Spread:
    """The predictors' standard deviations, when the coefficients' covariance is root root'."""
    covariance = root @ root.T

    def variances(points: Points) -> list[Array]:
        start, result = 0, []
        for design in ex.designs(model, level, points)[: ex.LAW]:
            block = covariance[start : start + len(design), start : start + len(design)]
            result.append(jnp.sum(jnp.tensordot(block, design, 1) * design, axis=0))
            start += len(design)
        return result

    mean, eta = (jnp.sqrt(jnp.abs(variance)) for variance in join_chunks(variances, points))
    return ex.Spread(mean, jnp.minimum(eta[0], MAX_ETA_SPREAD))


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
