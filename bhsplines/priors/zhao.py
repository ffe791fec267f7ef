"""The two priors of Zhao (2015), on clamped tensor-product B-splines with one K for all axes."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.bases import SplineBasis
from bhsplines.errors import InputError
from bhsplines.priors.adaptive import MAX_ORDER
from bhsplines.priors.laws import Dirichlet, Exponential, Gamma, Normal
from bhsplines.priors.levels import LevelLaw, PowerLog
from bhsplines.priors.links import Bounded, Link, ShiftedExp
from bhsplines.priors.log_spline_terms import log_spline_term
from bhsplines.priors.protocol import NoiseSummary, Prior
from bhsplines.priors.term import Term, cosine_modes

LEVEL_RATE = 0.2  # a prior mean of five intervals; with no decay, each one more adds full roughness


class _ClampedSpline(Prior):
    """What the two priors share."""

    lower: float | None
    order: int

    def __post_init__(self) -> None:
        if self.lower is not None:
            checks.not_negative("lower", self.lower)
        if self.levels is not None:
            checks.instance("levels", self.levels, LevelLaw)
        checks.integer("order", self.order, most=MAX_ORDER)

    @property
    def suits_mean(self) -> bool:
        return False

    def first_caps(self, d: int, rows: int) -> tuple[int, ...]:
        return ({1: 24, 2: 6, 3: 3}[d],) * d

    def table_size(self, caps: tuple[int, ...]) -> int:
        return len(self._law(len(caps)).support(caps[0])) * (caps[0] + self.order - 1) ** (2 * len(caps))

    def term(self, caps: tuple[int, ...], periodic: bool = False) -> Term:
        if periodic:
            raise InputError(f"{type(self).__name__} has no periodic form; use AdaptiveSpline.")
        return _build(self, caps[0], len(caps))

    def _law(self, d: int) -> LevelLaw:
        return self.levels or PowerLog(LEVEL_RATE, d, 0)

    def _lower(self, noise: NoiseSummary, top: float) -> float:
        """The lower bound over `noise.unit`; a default one stays well under `top`."""
        return min(noise.floor, top / 10) if self.lower is None else self.lower / noise.unit

    def _finish(self, standard: Term) -> Term:
        """The prior's own term, from one with iid N(0, 1) coefficients."""
        return standard


@functools.lru_cache(maxsize=16)
def _build(prior: _ClampedSpline, cap: int, d: int) -> Term:
    law, size = prior._law(d), cap + prior.order - 1
    levels = law.support(cap)
    counts = levels + prior.order - 1
    # An orthogonal map keeps the coefficients iid, and lines up the parameters of different levels.
    modes = np.array([cosine_modes(count, size) for count in counts])
    modes /= np.maximum(np.linalg.norm(modes, axis=1, keepdims=True), 1.0)
    weights = np.array([functools.reduce(np.kron, [1.0 * (np.arange(size) < count)] * d) for count in counts])
    fields: dict[str, Any] = {"axis_levels": np.tile(levels[:, None], d), "log_level_prior": law.log_pmf(cap)}
    basis = SplineBasis((size,) * d, prior.order)
    standard = Term(
        **fields, modes=(modes,) * d, weights=weights, centre=0 * weights, scale=None, basis=basis
    )
    return prior._finish(standard)


@dataclass(frozen=True)
class GaussianSpline(_ClampedSpline):
    """Section 4.1: sigma = lower + (upper - lower) Psi(W), where W has iid N(0, 1) coefficients.

    Parameters
    ----------
    lower, upper
        Bounds on sigma, in the units of y. Left out, they come from the data and do not bind.
    link
        Psi: "logistic" or "probit".
    levels
        The law of K. The default, exp(-0.2 K^d), meets condition (22).
    order
        Degree plus one.

    Examples
    --------
    >>> GaussianSpline(lower=0.05, upper=3.0, link="probit").term(caps=(3, 3)).size
    36
    """

    lower: float | None = None
    upper: float | None = None
    link: str = "logistic"
    levels: LevelLaw | None = None
    order: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.upper is not None:
            checks.number("upper", self.upper, self.lower or 0)
        checks.one_of("link", self.link, ("logistic", "probit"))

    @property
    def has_intercept(self) -> bool:
        return False

    def sigma_link(self, noise: NoiseSummary) -> Link:
        if self.upper is None:
            upper = 2 * max(noise.peak(), (self.lower or 0) / noise.unit)
        else:
            upper = self.upper / noise.unit
        return Bounded(self._lower(noise, upper), upper, self.link)


@dataclass(frozen=True)
class LogSpline(_ClampedSpline):
    """Section 4.2: sigma = lower + (average - lower) exp(W) / integral of exp(W), equation (27).

    The paper calls `average` an upper bound, but (27) makes it the exact mean of sigma over the
    unit cube.

    Parameters
    ----------
    lower
        The lower bound on sigma, in the units of y. By default it follows the resolution of y.
    average
        The mean of sigma. Left out, it is learnt.
    coefficients
        The law of W's coefficients: Normal, Gamma, Exponential or Dirichlet.
    levels
        The law of K. The default is exp(-0.2 K^d).
    order
        Degree plus one.

    Examples
    --------
    >>> LogSpline(coefficients=Gamma(2, 1)).term(caps=(5,)).size
    8
    """

    lower: float | None = None
    average: float | None = None
    coefficients: Normal | Gamma | Exponential | Dirichlet = field(default=Normal(0, 1))
    levels: LevelLaw | None = None
    order: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.average is not None:
            checks.number("average", self.average, self.lower or 0)
        checks.instance("coefficients", self.coefficients, Normal, Gamma, Exponential, Dirichlet)

    @property
    def has_intercept(self) -> bool:
        return self.average is None

    def sigma_link(self, noise: NoiseSummary) -> Link:
        if self.average is None:
            return ShiftedExp(self._lower(noise, np.inf), 1.0)
        average = self.average / noise.unit
        lower = self._lower(noise, average)
        return ShiftedExp(lower, average - lower)

    def _finish(self, standard: Term) -> Term:
        return log_spline_term(standard, self.coefficients, self.order, pinned=self.average is not None)
