"""From a problem to its draws: compress the rows, find the frames, sample, and check the shortcuts."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from bhsplines.errors import InputError
from bhsplines.likelihoods import Coefficients, Points, Regression, compress
from bhsplines.likelihoods.points import bucket, pad
from bhsplines.likelihoods.pooled import PooledLikelihood
from bhsplines.likelihoods.regression import Linear
from bhsplines.priors import Bounded, Term
from bhsplines.regression.problem import Problem
from bhsplines.runtime.arrays import Array
from bhsplines.runtime.backend import Backend, to_numpy
from bhsplines.samplers import WhitenedRegression, find_frames
from bhsplines.samplers.conditional import sturdier
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.pilot import typical_scales
from bhsplines.samplers.schedule import TOLERANCE, Sampled, sample_whitened
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.whitened import Draw

CHECKED_DRAWS = 12  # each is a pass over all the rows; they span the levels visited
CHECK_ROWS = 16_384  # rows per compiled call
_PILOT_ROUNDS = 3  # at new levels; two levels can each point to the other for ever
_MAX_HEADROOM_ROUNDS = 8  # doublings of a default upper bound on sigma


class Framed(NamedTuple):
    problem: Problem  # with its final caps and bounds
    target: WhitenedRegression  # on the device
    is_exact: bool  # the target's points have exactly the rows' likelihood
    best_level: np.ndarray
    refinement: int  # the factor on the cells of the likelihood's grids


def frame(problem: Problem, backend: Backend, refinement: int = 1) -> Framed:
    """Find the frames, raising default caps and bounds until they do not bind."""
    level, rounds, widened, cells = None, 0, 0, 0
    starts = problem.starts.means
    while True:
        model = problem.model
        if cells != (cells := refinement * _cells(problem)):
            compressed = (
                compress(problem.rows, cells, problem.mean_terms > 0) if model.law.is_gaussian else None
            )
            bare = problem.rows if compressed is None else compressed.points
        padded = problem.with_features(pad(bare))
        if level is None:
            level, rounds = np.array([_first_level(term) for term in model.terms], int), 0
        log_scale = np.append(problem.mean_log_scale, typical_scales(model)[len(problem.mean_log_scale) :])
        model, points = backend.put((model, padded))
        tries = [backend.call(find_frames, model, points, level, start, log_scale) for start in starts]
        frames, survey = max(tries, key=lambda found: np.nan_to_num(float(found[1].bound), nan=-np.inf))
        probabilities, highest_eta = to_numpy((survey.level_probabilities, survey.highest_eta))

        if not np.isfinite(highest_eta + np.asarray(frames.linear_mean).sum()):
            if compressed is not None and not compressed.is_exact:  # sigma is too sharp for the nodes
                return frame(problem, backend, 4 * refinement)
            raise InputError(
                "No starting fit was found. Look for wild values in the data, and check that any priors and "
                "bounds that you gave are in the data's units."
            )
        best = np.array([law.argmax() for law in probabilities], int)
        # A learnt scale smooths a pilot at the top level; without one, the pilot needs the right level.
        wanted = np.where([term.scale is None for term in model.terms], best, level).astype(int)
        if widened < _MAX_HEADROOM_ROUNDS and _default_upper_binds(problem, highest_eta):
            problem, widened = problem.with_more_headroom(), widened + 1
        elif rounds < _PILOT_ROUNDS and np.any(np.abs(wanted - level) > 0.3 * (level + 1)):
            level, rounds = wanted, rounds + 1
        elif (grown := problem.grown(probabilities)) is not problem:
            problem, level = grown, None
        else:
            is_wide = backend.vectorise
            pooled = PooledLikelihood.plan(model, padded, refinement, is_wide)
            is_exact = (compressed is None or compressed.is_exact) and not pooled.grids
            return Framed(
                problem, WhitenedRegression(model, points, frames, pooled), is_exact, best, refinement
            )


def sample(
    problem: Problem, settings: Sampling, backend: Backend, attempts: Sequence[Attempt] = ()
) -> tuple[Problem, Sampled]:
    """Frame, sample and verify, until the draws refute no default cap, compression or float32."""
    settings.draw_range(problem.size)
    refinement, sampler = 1, backend.in_float32() if backend.precision == "float32" else backend
    while True:
        problem, target, is_exact, _, refinement = frame(problem, backend, refinement)
        target = sampler.put(target)
        sampled = sample_whitened(target, functools.partial(monitor, problem), settings, sampler, sturdier)
        sampled.follow(attempts)
        draw = sampled.draws = jax.tree.map(lambda a: a.astype(f"{a.dtype.kind}8", copy=False), sampled.draws)
        # The frames only approximate the levels' law.
        if (grown := problem.grown(level_shares(problem, draw))) is not problem:
            problem, reason = grown, "a cap was raised"
        elif (is_exact and sampler.x64) or shortcut_error(
            problem, target, draw, backend, sampler
        ) <= TOLERANCE:
            return problem, sampled
        elif sampler.x64:  # this ends at the rows themselves, once they are cheaper
            refinement, reason = 4 * refinement, "the likelihood's grid was refined"
        else:
            sampler, reason = backend, "float32 was not precise enough"
        attempts = sampled.convergence.dropped(reason)


def level_shares(problem: Problem, draw: Draw) -> list[np.ndarray]:
    """For each term, the share of the draws at each row of its tables."""
    pairs = zip(problem.model.terms, map(np.ravel, draw.coefficients.level.T), strict=True)
    return [np.bincount(level, minlength=len(term.axis_levels)) / len(level) for term, level in pairs]


class Spelling(NamedTuple):
    """What `monitor` calls the parts of sigma's block. The shape's predictors are sampled as one too."""

    coefficient: str = "gamma[{}]"
    intercept: str = "sigma"
    curve: str = "sigma along {}"


OF_SIGMA = Spelling()


def monitor(problem: Problem, draw: Draw, spelling: Spelling = OF_SIGMA) -> dict[str, np.ndarray]:
    """The quantities that must converge: coefficients, each term along its range, levels and scales."""
    draws, design = problem.in_data_units(draw), problem.design
    # Sigma's block has the mean's names, and none of its draws.
    names = zip(design.mean.names, np.moveaxis(draws.mean.linear, 2, 0), strict=False)
    quantities = {f"beta[{name}]": values for name, values in names}
    of_sigma = Linear.of(draw.coefficients.linear, problem.rows).sigma
    intercept: Array = of_sigma[..., :1] if problem.sigma_prior.has_intercept else 0.0
    if of_sigma.size or len(problem.smooths) > problem.mean_terms:
        quantities |= {
            spelling.coefficient.format(name): draws.eta.linear[..., i]
            for i, name in enumerate(design.sigma.names)
            if i
        }
        quantities |= {} if draws.eta.curves else {spelling.intercept: intercept}
    for i, smooth in enumerate(problem.smooths):
        label = smooth.label
        if smooth.columns:
            quantities[f"scale of {label}"] = draw.log_scale[..., i]
            continue
        values, curve = draw.probes[i], (draws.mean.curves + draws.eta.curves)[i]
        quantities |= (
            {label: values} if i < problem.mean_terms else {spelling.curve.format(label): values + intercept}
        )
        quantities[f"level of {label}"] = curve.axis_levels
        if curve.scale is not None:
            quantities[f"scale of {label}"] = curve.scale
    return quantities | draws.law.variables()


def shortcut_error(
    problem: Problem, target: WhitenedRegression, draw: Draw, backend: Backend, sampler: Backend
) -> float:
    """The range, over draws, of the sampled log-likelihood's error; a constant error is harmless."""
    flat = jax.tree.map(lambda a: a.reshape(a.shape[0] * a.shape[1], -1), draw.coefficients)
    # Evenly through the draws in order of level, so that the roughest curves are among them.
    chosen = np.argsort(flat.level.sum(1), kind="stable")[
        np.linspace(0, len(flat.level) - 1, CHECKED_DRAWS).astype(int)
    ]
    coefficients = jax.tree.map(lambda a: a[chosen], flat)
    on_device, n = (
        backend.put((target.model if sampler.x64 else problem.model, coefficients)),
        len(problem.rows.count),
    )
    size, exact = min(bucket(n), CHECK_ROWS), []
    for start in range(0, n, size):
        rows = jax.tree.map(lambda a, start=start: a[..., start : start + size], problem.rows)
        exact.append(backend.call(_log_likelihoods, *on_device, problem.with_features(pad(rows, size))))
    sampled = sampler.call(_sampled_log_likelihoods, target, coefficients)
    return float(np.ptp(np.sum(to_numpy(exact), axis=0) - np.asarray(sampled)))


def _log_likelihoods(model: Regression, coefficients: Coefficients, points: Points) -> Array:
    return jax.lax.map(lambda one: model.log_likelihood(one, points), coefficients)


def _sampled_log_likelihoods(target: WhitenedRegression, pool: Coefficients) -> Array:
    return target.pooled(target.model, pool, target.points)


def _cells(problem: Problem) -> int:
    """Enough cells for the finest level, and more for many rows, whose posterior shows smaller errors."""
    finest = max((max(smooth.caps) for smooth in problem.smooths), default=1)
    return max(2 ** (finest - 1).bit_length(), 32) * (2 if len(problem.rows.count) > 300_000 else 1)


def _first_level(term: Term) -> int:
    if term.scale is not None:
        return len(term.axis_levels) - 1
    return int(np.abs(term.axis_levels.prod(1) - 6).argmin())


def _default_upper_binds(problem: Problem, highest_eta: np.ndarray) -> bool:
    link = problem.model.link
    return (
        isinstance(link, Bounded)
        and getattr(problem.sigma_prior, "upper", 0) is None
        and link.fraction(highest_eta) > 0.7
    )
