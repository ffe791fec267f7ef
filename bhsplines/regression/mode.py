"""The posterior mode, as a quick estimate."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from bhsplines.errors import ConvergenceWarning, warn
from bhsplines.inputs import ReadOptions
from bhsplines.priors import Normal, Uniform
from bhsplines.regression import joint
from bhsplines.regression.exact import with_mean_searched
from bhsplines.regression.mode_fit import RegressionMode
from bhsplines.regression.notes import gather_notes
from bhsplines.regression.options import Options
from bhsplines.regression.problem import Problem
from bhsplines.regression.smooths import PriorChoice
from bhsplines.runtime.arrays import Array
from bhsplines.runtime.backend import Backend, to_numpy
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers import WhitenedRegression
from bhsplines.samplers.reversible_jump import Position
from bhsplines.samplers.term_frames import minimise
from bhsplines.samplers.whitened import Draw

MAX_SLOPE = 0.3  # of the log posterior per sd, which is about the distance from the mode in sds


@one_blas_thread()
def posterior_mode(
    formula: str,
    data: Any,
    *,
    sigma: str | None = None,
    prior: PriorChoice = None,
    mean_prior: PriorChoice = None,
    beta_prior: Normal | Uniform | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    errors: str = "normal",
    weights: str | None = None,
    missing: str = "raise",
    read: ReadOptions | None = None,
) -> RegressionMode:
    """A point estimate with no sampling. The arguments are those of `regress`.

    It is the mode under normal errors, unless `errors` is "student".

    Levels, shapes and scales take their most probable values, with the coefficients integrated out
    approximately. The coefficients then maximise the exact posterior density, by L-BFGS.
    Constrained coefficients do so in the unconstrained coordinates that the sampler uses.

    Examples
    --------
    >>> import bhsplines as bh
    >>> mode = bh.posterior_mode("foodexp ~ income", bh.datasets.engel(), sigma="s(income)")
    >>> round(float(mode.beta["income"]), 1)
    0.6
    """
    options = Options(sigma, prior, mean_prior, beta_prior, bounds, errors, weights, missing)
    problem, arrays = Problem.learn(formula, data, options, read)
    backend = Backend.default()
    framed = joint.frame(with_mean_searched(problem), backend)
    draw, slope = to_numpy(backend.call(_climb, framed.target, framed.best_level))
    if not slope < MAX_SLOPE:
        warn(
            "The search for the mode stopped short of it. Use `regress`, which needs no mode.",
            ConvergenceWarning,
        )
    estimate = framed.problem.in_data_units(jax.tree.map(lambda a: a[None, None], draw))
    return RegressionMode(problem.design, estimate, gather_notes(framed.problem, arrays, estimate))


def _climb(target: WhitenedRegression, level: Array) -> tuple[Draw, Array]:
    """The mode, and the largest gain per posterior sd that a step from it still shows."""
    log_scale = jnp.zeros(0)
    if (proposal := target.proposal) is not None:
        cell = proposal.log_prob[jnp.arange(len(level)), level].argmax(1)
        log_scale = proposal.lowest + proposal.width * (cell + 0.5)

    def loss(z: Array) -> Array:
        return -target.logdensity(Position(level, log_scale, z))

    z = minimise(loss, jnp.zeros(target.size), 1e-9)
    # A step, and not the gradient, because the mode may lie on a kink.
    gradient = jax.grad(loss)(z)
    step = 0.1 * gradient / (jnp.linalg.norm(gradient) + 1e-12)
    return target.draw(Position(level, log_scale, z)), (loss(z) - loss(z - step)) / 0.1
