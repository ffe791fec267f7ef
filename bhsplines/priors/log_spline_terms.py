"""Terms for the log-spline prior: W - log of the integral of exp(W), under each law of coefficients.

B-splines sum to one, so the normaliser is a shift of every coefficient, and a constant added to the
coefficients theta changes nothing.
"""

import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from scipy.special import digamma, gammaincinv, polygamma

from bhsplines.bases import bspline_basis
from bhsplines.bases.splines import quadrature
from bhsplines.priors.laws import LOG_2PI, Dirichlet, Exponential, Gamma, Normal, standard_normal_logpdf
from bhsplines.priors.term import Term, along_each_axis
from bhsplines.runtime.arrays import Array, namespace, pytree, row, static

NODES_PER_INTERVAL = 6  # Gauss-Legendre, exact to degree 11, for coefficients of sd 1
MOST_NODES_PER_INTERVAL = {1: 60, 2: 24, 3: 12}


@pytree
class NormalLogSpline(Term):
    """theta = spread u + a constant, where u = `Term.coefficients(v)` is an orthogonal map of v."""

    node_basis: Array  # (levels, nodes, functions), the same on every axis
    node_weights: Array  # (levels, nodes)
    spread: Array
    pinned: bool = static()  # no intercept absorbs the normaliser

    @property
    def is_linear(self) -> bool:
        return not self.pinned

    def coefficients(self, v: Array, level: Array) -> Array:
        return self._normalised(self._theta(Term.coefficients(self, v, level), level), level)

    def _theta(self, u: Array, level: Array) -> Array:
        return self.spread * u

    def _normalised(self, theta: Array, level: Array) -> Array:
        xp, d = namespace(theta, level), len(self.basis.shape)
        spline = along_each_axis([row(self.node_basis, level)] * d, theta.reshape(self.basis.shape))
        top = spline.max()
        return (
            theta
            - top
            - xp.log(along_each_axis([row(self.node_weights, level)[None]] * d, xp.exp(spline - top)).sum())
        )

    def _padding_logpdf(self, v: Array, level: Array) -> Array:
        return -0.5 * jnp.sum(v * v + LOG_2PI, where=row(self.weights, level) == 0)


@pytree
class GammaLogSpline(NormalLogSpline):
    """iid gamma theta, written as its contrasts and a transform of its smallest entry.

    The data fix the contrasts and say nothing of a common shift. In log(theta) that leaves a thin
    curved ridge; here the ridge is the straight axis v[0].
    """

    law: Gamma
    smallest: Array  # (levels,): the typical log of the smallest entry

    @property
    def is_linear(self) -> bool:
        return False

    def log_prior(self, v: Array, level: Array, log_scale: Array) -> Array:
        used = row(self.weights, level) > 0
        count = used.sum()
        contrasts = self.spread * Term.coefficients(self, v, level)
        # If v[0] is normal, this is exponential and the smallest entry is Weibull, as minima are.
        log_tail = log_ndtr(-v[0])
        log_smallest = row(self.smallest, level) + jnp.log(-log_tail) / self.law.shape
        log_stretch = standard_normal_logpdf(v[0]) - log_tail - jnp.log(-log_tail * self.law.shape)
        gaps = contrasts - jnp.min(contrasts, where=used, initial=jnp.inf)
        log_theta = jnp.log(jnp.where(used, gaps + jnp.exp(log_smallest), 1.0))
        log_jacobian = (count - 1) * jnp.log(self.spread) + 0.5 * jnp.log(count) + log_stretch + log_smallest
        of_theta = jnp.sum(self.law.logpdf_of_log(log_theta) - log_theta, where=used)
        return of_theta + log_jacobian + self._padding_logpdf(v, level)

    def _draw_coefficients(self, rng: np.random.Generator, level: int) -> np.ndarray:
        return self._normalised(rng.gamma(self.law.shape, 1 / self.law.rate, self.size), level)


@pytree
class DirichletLogSpline(NormalLogSpline):
    """theta = g / sum(g) for iid gamma g, with log g = location + spread u."""

    law: Gamma
    location: Array
    widening: ClassVar[float] = 4.0  # the log of a gamma variable has an exponential tail

    @property
    def is_linear(self) -> bool:
        return False

    def _theta(self, u: Array, level: Array) -> Array:
        g = row(self.weights, level) * namespace(u).exp(self.spread * (u - u.max()))
        return g / g.sum()

    def log_prior(self, v: Array, level: Array, log_scale: Array) -> Array:
        log_g = self.location + self.spread * Term.coefficients(self, v, level)
        of_g = jnp.sum(
            self.law.logpdf_of_log(log_g) + jnp.log(self.spread), where=row(self.weights, level) > 0
        )
        return of_g + self._padding_logpdf(v, level)

    def _draw_coefficients(self, rng: np.random.Generator, level: int) -> np.ndarray:
        theta, used = np.zeros(self.size), row(self.weights, level) > 0
        theta[used] = rng.dirichlet(np.full(used.sum(), self.law.shape))
        return self._normalised(theta, level)


def log_spline_term(
    standard: Term, law: Normal | Gamma | Exponential | Dirichlet, order: int, pinned: bool
) -> Term:
    """The log-spline term with the levels and basis of `standard`, whose coefficients are iid N(0, 1)."""
    levels, d = standard.axis_levels[:, 0], len(standard.basis.shape)
    if isinstance(law, Exponential):
        law = Gamma(1.0, law.rate)
    sd = (
        law.sd
        if isinstance(law, Normal)
        else np.sqrt(law.shape) / law.rate
        if isinstance(law, Gamma)
        else 1.0
    )
    # The wider the coefficients, the sharper the peaks of exp(W).
    each = int(min(NODES_PER_INTERVAL * max(sd, 1.0), MOST_NODES_PER_INTERVAL[d]))
    nodes, weights = zip(*(quadrature(k, each * max(levels[-1], 3)) for k in levels), strict=True)
    basis = functools.partial(bspline_basis, order=order, size=standard.basis.shape[0])
    fields: dict[str, Any] = vars(standard) | {
        "node_basis": np.array(list(map(basis, nodes, levels))),
        "node_weights": np.array(weights),
        "pinned": pinned,
    }
    if isinstance(law, Normal):
        return NormalLogSpline(**fields, spread=sd)
    if isinstance(law, Dirichlet):
        a = law.concentration
        return DirichletLogSpline(
            **fields, spread=np.sqrt(polygamma(1, a)), law=Gamma(a, 1.0), location=digamma(a)
        )
    smallest = gammaincinv(law.shape, 1 / (1 + standard.weights.sum(1))) / law.rate
    return GammaLogSpline(**fields, spread=sd, law=law, smallest=np.log(smallest))
