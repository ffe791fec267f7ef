"""Our regression at fixed levels, written for NumPyro's NUTS as an expert would write it.

The response is standardised, the linear columns are whitened, and each spline basis is a dense
matrix in cosine coordinates. The prior is the one that `regress` uses at those levels.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import bhsplines as bh
from benchmarks.cases import Case
from benchmarks.common import DRAWS, nuts
from bhsplines.inputs import Design
from bhsplines.likelihoods import error_logpdf
from bhsplines.priors import Term
from bhsplines.regression.options import Options
from bhsplines.regression.problem import Problem


class Data(NamedTuple):
    y: Any
    linear: Any  # (p, n)
    bases: tuple  # per term, (parameters, n)
    terms: tuple
    link: Any
    linear_prior: Any


class Layout(NamedTuple):
    """What is fixed when the potential is compiled."""

    mean_terms: int
    has_intercept: bool
    student: bool
    centred: bool


def _is_plain(term: Term) -> bool:
    """Normal parameters and no normaliser, so the prior's map can be folded into the basis."""
    return type(term) is Term


def unpack(layout: Layout, x: Any, data: Data) -> tuple[Any, Any, Any, Any]:
    """The linear parameters, the mean's smooth part, sigma's predictor, and the log prior."""
    start = len(data.linear_prior.target)
    linear, sides = x[:start], [0.0, x[len(data.linear)] if layout.has_intercept else 0.0]
    log_prior = data.linear_prior.log_prior(linear)
    for i, (term, basis) in enumerate(zip(data.terms, data.bases, strict=True)):
        v, start = x[start : start + len(basis)], start + len(basis)
        if not _is_plain(term):
            v, log_prior = term.coefficients(v, 0), log_prior + term.log_prior(v, 0, 0.0)
        elif term.scale is None:
            log_prior -= v @ v / 2
        else:
            log_scale, start = x[start], start + 1
            log_prior += term.scale.log_scale_logpdf(log_scale)
            if layout.centred:
                log_prior -= v @ v * jnp.exp(-2 * log_scale) / 2 + len(v) * log_scale
            else:
                v, log_prior = v * jnp.exp(log_scale), log_prior - v @ v / 2
        sides[i >= layout.mean_terms] += v @ basis
    return linear, *sides, log_prior


def potential(layout: Layout, x: Any, data: Data) -> Any:
    linear, smooth, eta, log_prior = unpack(layout, x, data)
    square = (data.y - linear[: len(data.linear)] @ data.linear - smooth) ** 2
    if isinstance(data.link, bh.priors.Exp) and not layout.student:  # no blur is needed here
        return jnp.sum(eta + square * jnp.exp(-2 * eta) / 2) - log_prior
    df = jnp.exp(linear[-1]) if layout.student else None
    return -jnp.sum(error_logpdf(square, data.link.variance(eta), df)) - log_prior


@functools.cache
def _runner(layout: Layout) -> Any:
    return nuts(functools.partial(potential, layout))


@functools.partial(jax.jit, static_argnums=0)
def _log_sigma(layout: Layout, draws: Any, data: Data) -> Any:
    return jax.vmap(jax.vmap(lambda x: jnp.log(data.link.variance(unpack(layout, x, data)[2])) / 2))(draws)


def _basis(term: Term, x: np.ndarray) -> np.ndarray:
    design = term.basis.design(x, term.axis_levels[0])
    if not _is_plain(term):
        return np.ascontiguousarray(design)
    return np.array([term.coefficients(v, 0) for v in np.eye(term.size)[term.weights[0] > 0]]) @ design


def _at_levels(smooth: Any, levels: tuple[int, ...]) -> Term:
    """The term with a table of one level."""
    term = dataclasses.replace(smooth, caps=levels).term
    return jax.tree.map(lambda a: a[-1:] if np.ndim(a) else a, term)


def prepare(case: Case, frame: Any, levels: list[tuple[int, ...]], centred: bool) -> tuple:
    """The problem, the layout, the data and a starting point. `levels` are the mean's, then sigma's."""
    design, arrays = Design.learn(case.formula, frame, sigma=case.sigma)
    problem = Problem.build(design, arrays, Options(prior=case.prior, errors=case.law))
    terms = tuple(map(_at_levels, problem.smooths, levels))
    bases = tuple(map(_basis, terms, problem.rows.features))
    link = problem.sigma_prior.sigma_link(problem.noise)
    # Wide but not flat, or NUTS can run off early in its warm-up.
    linear_prior = dataclasses.replace(
        problem.linear_prior, root=np.diag(np.diag(problem.linear_prior.root).clip(0.01))
    )
    data = Data(problem.rows.y[0], problem.rows.mean_linear[:, 0], bases, terms, link, linear_prior)
    size = len(problem.linear_prior.target) + sum(map(len, bases)) + sum(t.scale is not None for t in terms)
    layout = Layout(
        problem.mean_terms, problem.sigma_prior.has_intercept, problem.errors == "student", centred
    )
    return problem, layout, data, np.zeros(size)


def monitored(problem: Problem, layout: Layout, data: Data, draws: np.ndarray, probes: Any) -> np.ndarray:
    """beta and log sigma at the probes, in the data's units: (chain, draw, quantity)."""
    bases = []
    for smooth, spec, term in zip(
        problem.smooths, problem.design.mean.smooths + problem.design.sigma.smooths, data.terms, strict=True
    ):
        x = [
            to_unit(probes[name].to_numpy())
            for to_unit, name in zip(smooth.maps, spec.covariates, strict=True)
        ]
        bases.append(_basis(term, np.array(x)))
    with jax.enable_x64(True):
        log_sigma = np.asarray(
            _log_sigma(layout, draws, data._replace(y=None, linear=data.linear[:, :1], bases=tuple(bases)))
        )
    beta = problem.units.origin + draws[..., : len(data.linear)] @ problem.units.matrix.T
    return np.concatenate([beta, log_sigma + np.log(problem.units.sigma)], axis=2)


def fit(
    case: Case, frame: Any, levels: list[tuple[int, ...]], centred: bool, probes: Any, seed: int
) -> np.ndarray:
    """The whole call: set-up, 500 warm-up steps and 4 x 1,000 draws, and the same diagnostics as ours."""
    problem, layout, data, start = prepare(case, frame, levels, centred)
    quantities = monitored(problem, layout, data, _runner(layout)(start, data, seed), probes)
    bh.samplers.diagnose(quantities)
    return quantities


def likeliest_levels(case: Case, frame: Any) -> list[tuple[int, ...]]:
    """Each term's most probable level, the mean's terms first, under the prior that the peers fit."""
    options = case.options | {"errors": case.law, "prior": case.prior or bh.AdaptiveSpline(shapes=False)}
    fit = bh.regress(case.formula, frame, **options, draws=DRAWS, progress=False)
    found = []
    for curve in fit.draws.mean.curves + fit.draws.eta.curves:
        levels, counts = np.unique(curve.axis_levels.reshape(-1, len(curve.maps)), axis=0, return_counts=True)
        found.append(tuple(levels[counts.argmax()].tolist()))
    return found
