"""The randomly truncated series prior of van Waaij and van Zanten (2016)."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bhsplines import checks
from bhsplines.bases.common import POINTS_AT_ONCE
from bhsplines.bases.series import KINDS, SeriesBasis
from bhsplines.errors import InputError
from bhsplines.priors.laws import InverseGamma
from bhsplines.priors.levels import Geometric, LevelLaw
from bhsplines.priors.links import Link, ShiftedExp
from bhsplines.priors.protocol import NoiseSummary, Prior
from bhsplines.priors.term import Term
from bhsplines.runtime.arrays import Array, pytree, row

DEFAULT_LEVELS = Geometric(0.1)  # a prior mean of ten terms, as for the default spline
DEFAULT_SCALE = InverseGamma(1.0, 0.25)  # in the natural unit of the function


@pytree
class SeriesTerm(Term):
    """A term whose coefficients are independent, and whose first function is the constant 1."""

    def coefficients(self, v: Array, level: Array) -> Array:
        return row(self.weights, level) * v - (np.arange(self.size) == 0) * (row(self.centre, level) @ v)

    def _modes_and_constant(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        return np.eye(self.size), np.eye(self.size)[0]

    def centred_on(self, x: np.ndarray) -> Self:
        """The same term less its average over `x` (points, 1), which leaves the constant to an intercept."""
        sums = sum(
            self.basis.features(part).sum(1) for part in np.array_split(x, 1 + len(x) // POINTS_AT_ONCE)
        )
        return dataclasses.replace(self, centre=self.weights * sums / len(x))


@dataclass(frozen=True)
class TruncatedSeries(Prior):
    """f = s sum_{j=1}^{J} j^(-1/2 - alpha) Z_j psi_j on [0, 1], with Z_j iid N(0, 1) and J and s random.

    Equations (2.3) to (2.5) of van Waaij and van Zanten (2016). f is a signal, a drift, a smooth term
    of a mean, or log sigma; the constant psi_1 stands in for sigma's intercept.

    Parameters
    ----------
    basis
        "fourier", "cosine", "legendre", "haar" or "schauder": see `series_basis`. By default
        "fourier" for periodic data and otherwise "legendre", whose two ends are free.
    alpha
        The baseline smoothness.
    scale
        The law of s^2, in the data's own units. By default InverseGamma(1, u^2 / 4), where u is
        the natural size of the function, so that results do not depend on the units.
    levels
        The law of J; by default `Geometric(0.1)`.

    Examples
    --------
    >>> TruncatedSeries(alpha=0.5).term(caps=(4,)).weights[-1].round(2)
    array([1.  , 0.5 , 0.33, 0.25])
    """

    basis: str | None = None
    alpha: float = 1.0
    scale: InverseGamma | None = None
    levels: LevelLaw | None = None
    # What one unit of the term stands for in the data's units. See `in_units`.
    _unit: float = field(default=1.0, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.basis is not None:
            checks.one_of("basis", self.basis, KINDS)
        checks.number("alpha", self.alpha, 0)
        if self.scale is not None:
            checks.instance("scale", self.scale, InverseGamma)
        if self.levels is not None:
            checks.instance("levels", self.levels, LevelLaw)

    def term(self, caps: tuple[int, ...], periodic: bool = False) -> Term:
        if len(caps) > 1:
            raise InputError("TruncatedSeries is a prior on one covariate; for te(), use AdaptiveSpline.")
        law, j = self.levels or DEFAULT_LEVELS, np.arange(1, caps[0] + 1)
        levels = law.support(caps[0])[:, None]
        weights = (j <= levels) * (j ** (-0.5 - self.alpha) / self._unit)
        return SeriesTerm(
            axis_levels=levels,
            log_level_prior=law.log_pmf(caps[0]),
            modes=(),
            weights=weights,
            centre=np.zeros_like(weights),
            scale=self.scale or DEFAULT_SCALE,
            basis=SeriesBasis(caps[0], self.basis or ("fourier" if periodic else "legendre"), periodic),
        )

    def table_size(self, caps: tuple[int, ...]) -> int:
        return len((self.levels or DEFAULT_LEVELS).support(caps[0])) * caps[0] ** 2

    @property
    def has_intercept(self) -> bool:
        return False

    def sigma_link(self, noise: NoiseSummary) -> Link:
        """With a given scale, f is log sigma itself. Otherwise it is relative to the noise."""
        return super().sigma_link(noise) if self.scale is None else ShiftedExp(0.0, 1 / noise.unit)

    def in_units(self, unit: float) -> Self:
        """The prior of f / `unit`. A given scale stays in the data's units; the default one follows."""
        return self if self.scale is None else dataclasses.replace(self, _unit=unit)

    def for_size(self, size: float) -> Self:
        """The same prior with a default scale spelt out, for a function of about this `size`."""
        default = InverseGamma(DEFAULT_SCALE.shape, DEFAULT_SCALE.scale * size**2)
        return dataclasses.replace(self, scale=self.scale or default)
