"""Longer tails for the normal numbers z behind proposals whose likelihood is not quadratic.

Log sigma has a long upper tail wherever few rows decide it, since a row's log-likelihood has a third
derivative of twice its curvature. A normal proposal reaches that tail so seldom that a chain, once there,
stays for thousands of steps. Each `skew` changes z (proposal, direction) in place.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhsplines.bases.design_matrix import DesignMatrix
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.samplers.blocks.columns import Layout
from bhsplines.samplers.blocks.tables import Spectrum

STRETCHED = 0.1  # the defensive share of the proposals
MOST_SKEW = 0.8  # about that of the log sigma of four rows; past it, a cubic term is a poor guide
LEAST_SKEW = 0.2  # with less, the weights stay near e^2 out to four sds
FEW_ANCHORS, MANY_ANCHORS = 6, 32  # at first, and in a remedy, where they double a proposal's cost
CANDIDATES = 8  # for each anchor
NEWTON_STEPS = 3  # they start near the answer, and only shape a proposal
SAME_PLACE = 0.6  # a correlation between two points' log sigmas at which one anchor serves both


def stretch(uniform: Array, z: Array, precision: Array, prior: Array) -> tuple[Array, Array]:
    """Stretch some rows by enough to reach two sds further out, in the directions that the data inform.

    Those are where `precision` is clearly over the `prior`'s. Returns z, and the log of its density over
    the normal.
    """
    xp, chosen = namespace(z), (precision > 1.25 * prior).astype(z.dtype)
    size = chosen @ np.ones(z.shape[1], z.dtype)
    factor, is_stretched = 1 + xp.sqrt(2 / xp.maximum(size, 1)), uniform < STRETCHED
    informed, gain = z * chosen, (factor - 1) * is_stretched
    wide = xp.vecdot(informed, z) * (1 + gain) ** 2 * (1 - factor**-2) / 2 - size * xp.log(factor)
    informed *= gain[:, None]
    informed += z
    return informed, xp.logaddexp(math.log1p(-STRETCHED), math.log(STRETCHED) + wide)


class Categories(NamedTuple):
    """The skew of each category of a shrunk factor."""

    rotation: np.ndarray  # (direction, category), orthogonal
    curvature: np.ndarray  # of the likelihood, at each category

    @classmethod
    def of(cls, spectrum: Spectrum, curvature: np.ndarray) -> "Categories | None":
        """None unless the term is a step function of one level, as a shrunk factor is."""
        if getattr(spectrum.space.term.basis, "order", 0) != 1 or len(spectrum.directions) > 1:
            return None
        rotation, triangle = np.linalg.qr(spectrum.directions[0].T, "complete")
        rotation[:, : triangle.shape[1]] *= np.copysign(1.0, triangle.diagonal())
        return cls(rotation.T, curvature) if len(rotation) == len(curvature) else None

    def skew(self, z: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Returns the log-Jacobian, given the precision of the term's prior."""
        variance = 1 / (self.curvature + prior[:, None])
        bent, log_slope = _bend(z @ self.rotation, 2 * self.curvature * variance * np.sqrt(variance))
        z[:] = bent @ self.rotation.T
        return log_slope.sum(1)


class LogSigma(NamedTuple):
    """The part of a block that is log sigma, as it was expanded at the points of its likelihood."""

    terms: Sequence[int]
    matrix: DesignMatrix
    eta: np.ndarray
    spread: np.ndarray  # eta's posterior variance
    curvature: np.ndarray  # the likelihood's, on average over that spread
    assumed: np.ndarray  # and the expansion's
    anchors: int = FEW_ANCHORS  # at most


class Anchors(NamedTuple):
    """The few points, such as those with an extreme covariate, at which log sigma is most skewed.

    Each stands for the rows whose log sigma moves with its own. Between one level and another that can
    move far from where it was expanded, so there the exact likelihood takes the expansion's place.
    """

    rows: np.ndarray  # (anchor, theta): of the design
    eta: np.ndarray
    spread: np.ndarray
    curvature: np.ndarray
    assumed: np.ndarray

    @classmethod
    def of(cls, sigma: LogSigma, layout: Layout, root: np.ndarray) -> "Anchors":
        """`root` is that of a ridge fit."""
        own = sigma.curvature * sigma.spread**1.5
        points = np.argpartition(own, -(count := min(CANDIDATES * sigma.anchors, len(own))))[-count:]
        # A point that is skewed at all has a good part of that from its own rows.
        points = np.sort(points[2 * own[points] > LEAST_SKEW / 10])
        rows = sigma.matrix.take(points).to_dense()
        moves = (layout.top.T @ rows.T).T @ root
        sd, sums = np.linalg.norm(moves, axis=1), np.zeros((2, len(points)))
        moves /= sd[:, None]
        for part, change in sigma.matrix.products(layout.top @ (root @ moves.T)) if points.size else ():
            sums += np.array([sigma.curvature[part], sigma.assumed[part]]) @ (change * change * change)
        skew, chosen = 2 * sums[0], list[int]()
        for i in np.argsort(-skew)[: np.sum(skew > LEAST_SKEW)].tolist():
            if len(chosen) < sigma.anchors and np.all(moves[chosen] @ moves[i] < SAME_PLACE):
                chosen.append(i)
        at = points[chosen]
        return cls(rows[chosen], sigma.eta[at], sigma.spread[at], *(sums / sd**3)[:, chosen])

    def skew(self, z: np.ndarray, slopes: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Returns the log-Jacobian.

        At the anchors, log sigma is `centres` (proposal, anchor) plus `slopes` (..., direction) times z.
        """
        variance = np.vecdot(slopes, slopes) + 1e-100
        # Newton steps towards the best normal law of each anchor's move from the expansion.
        old = mean = centres - self.eta
        of_the_rest, spread = np.maximum(1 / variance - self.assumed, 0.05 / variance), variance
        for _ in range(NEWTON_STEPS):
            curvature = self.curvature * np.exp(
                2 * (np.minimum(spread, 0.5) - self.spread - mean).clip(-3, 3)
            )
            slope = (curvature - self.curvature) / 2 + self.assumed * mean - (mean - old) / variance
            spread = 1 / (of_the_rest + curvature)
            mean = mean + (slope * spread).clip(-0.5, 0.5)
        sd, log_jacobian = np.sqrt(variance), np.log(spread / variance).sum(1) / 2
        shift, factor, skew = (mean - old) / sd, np.sqrt(spread) / sd, 2 * curvature * spread**1.5
        for i, along in enumerate(slopes.swapaxes(0, 1)):
            bent, log_slope = _bend(u := np.vecdot(along, z) / sd[:, i], skew[:, i])
            z += along * ((shift[:, i] + factor[:, i] * bent - u) / sd[:, i])[:, None]
            log_jacobian += log_slope
        return log_jacobian


def _bend(u: np.ndarray, skew: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An increasing map onto all numbers, u + skew (u^2 - 1) / 6 near zero, and the log of its slope."""
    rate = np.clip(skew, 1e-8, MOST_SKEW) * (2 / 3)
    grown = np.expm1(rate * u)
    return (u + grown / rate) / 2 - rate / 4, np.log1p(grown / 2)
