"""The default prior: B-splines with a random number of intervals, decay and a random scale."""

import functools
import itertools
import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_softmax

from bhsplines import checks
from bhsplines.bases import SplineBasis, bspline_basis
from bhsplines.bases.splines import quadrature
from bhsplines.errors import InputError
from bhsplines.priors.laws import HalfCauchy, InverseGamma, ScaleLaw
from bhsplines.priors.levels import LevelLaw
from bhsplines.priors.links import FlooredExp, Link
from bhsplines.priors.protocol import NoiseSummary, Prior
from bhsplines.priors.term import Term, cosine_modes

MAX_ORDER = 10
LEVEL_RATE = 0.1


@dataclass(frozen=True)
class AdaptiveSpline(Prior):
    """Splines on K equal intervals whose J = K + order - 1 coefficients are a random cosine series.

    c_i = s sum_{j=1}^{J-1} Z_j cos(pi j (i + 1/2) / J) / j^decay, with Z_j iid N(0, 1). The term is
    centred, and normalised so that its prior variance averages s^2 over [0, 1]. A tensor term has
    one K per axis, and j is the length of the frequency vector.

    Parameters
    ----------
    levels
        The law of K on each axis. By default P is proportional to exp(-0.1 x the number of
        coefficients), which for one covariate is exp(-0.1 K).
    scale
        The law of s: in units of log sigma, or for a term of the mean, of the least-squares
        residuals' root mean square.
    order
        Degree plus one.
    decay
        Larger values favour smoother curves.
    floor
        sigma^2 = floor^2 + exp(2 x the sum of the terms), in the units of y. By default it follows
        the resolution of y, and matters only where responses are tied.

    Examples
    --------
    >>> AdaptiveSpline().term(caps=(8,)).size
    11
    """

    levels: LevelLaw | None = None
    scale: ScaleLaw = field(default=HalfCauchy(0.5))
    order: int = 4
    decay: float = 1.0
    floor: float | None = None

    def __post_init__(self) -> None:
        if self.levels is not None:
            checks.instance("levels", self.levels, LevelLaw)
        checks.instance("scale", self.scale, HalfCauchy, InverseGamma)
        checks.integer("order", self.order, most=MAX_ORDER)
        checks.not_negative("decay", self.decay)
        if self.floor is not None:
            checks.not_negative("floor", self.floor)

    def term(self, caps: tuple[int, ...], periodic: bool = False) -> Term:
        return _build(self, caps, periodic)

    def table_size(self, caps: tuple[int, ...]) -> int:
        return math.prod(len(self._support(cap)) * (cap + self.order - 1) ** 2 for cap in caps)

    def sigma_link(self, noise: NoiseSummary) -> Link:
        return FlooredExp(noise.floor if self.floor is None else self.floor / noise.unit)

    def _support(self, cap: int) -> np.ndarray:
        return np.arange(1, cap + 1) if self.levels is None else self.levels.support(cap)


@functools.lru_cache(maxsize=16)
def _build(prior: AdaptiveSpline, caps: tuple[int, ...], periodic: bool) -> Term:
    order = prior.order
    least = max(order, 3) if periodic else 1  # fewer intervals cannot carry one wave
    grid = [k for k in itertools.product(*map(prior._support, caps)) if min(k) >= least]
    if not grid:
        raise InputError(
            f"A periodic smooth needs a level of at least {least}; the largest allowed is {caps[0]}."
        )
    levels = np.array(grid)
    shape = tuple(cap + order - 1 for cap in caps)
    modes, weights, centre = [], [], []
    for axis_levels in grid:
        axes = [_axis(int(k), order, size, periodic) for k, size in zip(axis_levels, shape, strict=True)]
        matrices, frequencies, means, squares = zip(*axes, strict=True)
        length = np.sqrt(functools.reduce(np.add.outer, [f**2 for f in frequencies])).ravel()
        mean, square = (functools.reduce(np.kron, parts) for parts in (means, squares))
        weight = np.where((length > 0) & (square > 0), np.maximum(length, 1) ** -prior.decay, 0.0)
        weight /= np.sqrt(weight**2 @ (square - mean**2)) or 1.0
        modes.append(matrices)
        weights.append(weight)
        centre.append(weight * mean)
    if prior.levels is None:
        log_weight = -LEVEL_RATE * np.prod(levels + order - 1, axis=1)
    else:
        log_weight = prior.levels.log_weight(levels).sum(1)
    return Term(
        axis_levels=levels,
        log_level_prior=log_softmax(log_weight),
        modes=tuple(np.array(table) for table in zip(*modes, strict=True)),
        weights=np.array(weights),
        centre=np.array(centre),
        scale=prior.scale,
        basis=SplineBasis(shape, order, clamped=False),
    )


def _axis(level: int, order: int, size: int, periodic: bool) -> tuple[np.ndarray, ...]:
    """One axis's modes (coefficient, mode), their frequencies, and their means and mean squares."""
    index = np.arange(size)
    if periodic:
        frequency = (index + 1) // 2
        angle = 2 * np.pi * np.outer(index + 1 - order / 2, frequency) / level
        # The shortest wave of an even level has one phase only; it alternates in sign.
        wave = np.where(index % 2 == 1, np.sin(angle), np.cos(angle))
        wave = np.where(2 * frequency == level, (-1.0) ** index[:, None], wave)
        modes = wave * (index < level)
    else:
        frequency, modes = index, cosine_modes(level + order - 1, size)
    x, w = quadrature(level, level * order)
    values = bspline_basis(x, level, order=order, clamped=False, size=size) @ modes
    return modes, frequency, w @ values, w @ values**2
