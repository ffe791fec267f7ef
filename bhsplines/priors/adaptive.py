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
from bhsplines.priors import shapes
from bhsplines.priors.laws import HalfCauchy, InverseGamma, ScaleLaw
from bhsplines.priors.levels import LevelLaw
from bhsplines.priors.links import FlooredExp, Link
from bhsplines.priors.protocol import NoiseSummary, Prior
from bhsplines.priors.term import Term, cosine_modes

MAX_ORDER = 10  # far past any use; the code for a spline unrolls as its square
LEVEL_RATE = 0.1  # for each coefficient: a prior mean of ten intervals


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
        sigma^2 = floor^2 + exp(2 x the sum of the terms), in the units of y. By default there is
        none, and the resolution of y keeps sigma off zero where responses are tied.
    shapes
        With one covariate and the default `levels`, mix in a flat line, a straight line, and curves
        that are rough in one place only.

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
    shapes: bool = True

    def __post_init__(self) -> None:
        if self.levels is not None:
            checks.instance("levels", self.levels, LevelLaw)
        checks.instance("scale", self.scale, HalfCauchy, InverseGamma)
        checks.integer("order", self.order, most=MAX_ORDER)
        checks.not_negative("decay", self.decay)
        checks.one_of("shapes", self.shapes, (True, False))
        if self.floor is not None:
            checks.not_negative("floor", self.floor)

    def term(self, caps: tuple[int, ...], periodic: bool = False) -> Term:
        return _build(self, caps, periodic)

    def table_size(self, caps: tuple[int, ...]) -> int:
        rows = math.prod(len(self._support(cap)) for cap in caps)
        rows += shapes.count(caps[0]) if self.local_levels(len(caps)) else 0
        return rows * math.prod(cap + self.order - 1 for cap in caps) ** 2

    def local_levels(self, d: int) -> tuple[int, ...]:
        return tuple(shapes.LOCAL_LEVELS) if self.shapes and self.levels is None and d == 1 else ()

    def sigma_link(self, noise: NoiseSummary) -> Link:
        return super().sigma_link(noise) if self.floor is None else FlooredExp(self.floor / noise.unit)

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
    shape = tuple(cap + order - 1 for cap in caps)
    if prior.levels is None:
        log_weight = log_softmax(-LEVEL_RATE * np.prod(np.array(grid) + order - 1, axis=1))
    else:
        log_weight = prior.levels.log_weight(np.array(grid)).sum(1)
    rows = [_even_row(levels, prior, shape, periodic) for levels in grid]
    if prior.local_levels(len(caps)) and not periodic:
        mixed = shapes.shapes(caps[0], order, prior.decay)
        # The last row stays the finest even one, where pilots are fitted.
        rows = [*(_shape_row(one, order, shape[0]) for one in mixed), *rows]
        log_weight = np.append(np.log([one.share / shapes.EVEN_SHARE for one in mixed]), log_weight)
    levels, modes, weights, centre = zip(*rows, strict=True)
    return Term(
        axis_levels=np.array(levels),
        log_level_prior=log_softmax(log_weight),
        modes=tuple(np.array(table) for table in zip(*modes, strict=True)),
        weights=np.array(weights),
        centre=np.array(centre),
        scale=prior.scale,
        basis=SplineBasis(shape, order, clamped=False),
    )


def _even_row(
    levels: tuple[int, ...], prior: AdaptiveSpline, shape: tuple[int, ...], periodic: bool
) -> tuple:
    axes = [_axis(int(k), prior.order, size, periodic) for k, size in zip(levels, shape, strict=True)]
    modes, frequencies = zip(*axes, strict=True)
    length = np.sqrt(functools.reduce(np.add.outer, [f**2 for f in frequencies])).ravel()
    return _row(levels, modes, (length > 0) * np.maximum(length, 1) ** -prior.decay, prior.order)


def _shape_row(shape: shapes.Shape, order: int, size: int) -> tuple:
    root = np.zeros((size, size))
    root[1 : 1 + len(shape.root), 1 : 1 + shape.root.shape[1]] = shape.root
    return _row((shape.level,), (cosine_modes(shape.level + order - 1, size) @ root,), np.ones(size), order)


def _row(levels: tuple[int, ...], modes: tuple[np.ndarray, ...], weight: np.ndarray, order: int) -> tuple:
    """One row of a term's tables, centred, and scaled to an average variance of one."""
    means, squares = [], []
    for level, matrix in zip(levels, modes, strict=True):
        w, basis = _quadrature_basis(int(level), order, len(matrix))
        means.append(w @ basis @ matrix)
        squares.append(w @ (basis @ matrix) ** 2)
    mean, square = (functools.reduce(np.kron, parts) for parts in (means, squares))
    weight = weight * (square > 0)
    weight /= np.sqrt(weight**2 @ (square - mean**2)) or 1.0
    return levels, modes, weight, weight * mean


@functools.lru_cache(maxsize=32)
def _quadrature_basis(level: int, order: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    x, w = quadrature(level, level * order)
    return w, bspline_basis(x, level, order=order, clamped=False, size=size)


def _axis(level: int, order: int, size: int, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """One axis's modes (coefficient, mode) and their frequencies."""
    index = np.arange(size)
    if not periodic:
        return cosine_modes(level + order - 1, size), index
    frequency = (index + 1) // 2
    angle = 2 * np.pi * np.outer(index + 1 - order / 2, frequency) / level
    # The shortest wave of an even level has one phase only; it alternates in sign.
    wave = np.where(index % 2 == 1, np.sin(angle), np.cos(angle))
    wave = np.where(2 * frequency == level, (-1.0) ** index[:, None], wave)
    return wave * (index < level), frequency
