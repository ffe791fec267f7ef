"""An error law of any shape, as a table of normal scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.priors.laws import LOG_2PI


@dataclass(frozen=True, eq=False)
class LearntLaw(ErrorLaw):
    """The normal score of z is piecewise linear in t = asinh((z - centre) / width), and goes on linearly.

    Beyond the table its tails are thus those of a log-normal law, under which no value is impossible.
    """

    centre: float
    width: float
    start: float  # the first of the evenly spaced values of t
    step: float
    scores: np.ndarray  # increasing

    cdf_tolerance = 1e-4

    def normal_score(self, z: np.ndarray) -> np.ndarray:
        return self._look_up(z)[0]

    def logpdf(self, z: np.ndarray) -> np.ndarray:
        score, slope, x = self._look_up(z)
        return np.log(slope / (self.width * _cosh(x))) - (score * score + LOG_2PI) / 2

    def logpdf_slope(self, z: np.ndarray) -> np.ndarray:
        score, slope, x = self._look_up(z)
        root = _cosh(x)
        return -(score * slope + x / root) / (self.width * root)

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return ndtr(self.normal_score(z))

    def sf(self, z: np.ndarray) -> np.ndarray:
        return ndtr(-self.normal_score(z))

    def quantile(self, prob: Any) -> np.ndarray:
        return self._at_score(ndtri(prob))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self._at_score(rng.standard_normal(shape))

    def describe(self) -> str:
        low, middle, high = self.quantile([0.025, 0.5, 0.975])
        outer = np.ptp(self.quantile([0.005, 0.995])) / np.ptp(self.quantile([0.25, 0.75]))
        # In words where it is a fifth off the normal law's: in the two limits' distances, or in that ratio.
        lean, tails = (high - middle) / (middle - low), outer / (ndtri(0.995) / ndtri(0.75))
        words = ["right-skewed"] * (lean > 1.2).item() + ["left-skewed"] * (lean < 1 / 1.2).item()
        words += ["heavy-tailed"] * (tails > 1.2).item() + ["light-tailed"] * (tails < 1 / 1.2).item()
        return f"{', '.join(words) or 'nearly normal'} errors, 95% within [{low:.2f}, {high:+.2f}] sigma"

    @cached_property
    def _tables(self) -> dict[np.dtype, tuple[np.ndarray, np.ndarray]]:
        slopes = np.diff(self.scores) / self.step
        return {np.dtype(t): (self.scores.astype(t), slopes.astype(t)) for t in (np.float32, np.float64)}

    def _look_up(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The score, its slope in t, and sinh t."""
        x = (np.asarray(z) - self.centre) / self.width
        scores, slopes = self._tables[x.dtype]
        t = np.arcsinh(x) - self.start
        position = np.floor(t / self.step).clip(0, len(slopes) - 1)
        cell = position.astype(np.intp)
        slope = slopes.take(cell, mode="clip")
        return scores.take(cell, mode="clip") + slope * (t - self.step * position), slope, x

    def _at_score(self, score: np.ndarray) -> np.ndarray:
        slopes = self._tables[np.dtype(float)][1]
        cell = (np.searchsorted(self.scores, score) - 1).clip(0, len(slopes) - 1)
        t = self.start + self.step * cell + (score - self.scores[cell]) / slopes[cell]
        return self.centre + self.width * np.sinh(t)


def _cosh(sinh: np.ndarray) -> np.ndarray:
    """`np.hypot(1, sinh)`, many times quicker."""
    size = np.abs(sinh)
    return np.maximum(np.sqrt(1 + np.minimum(size, 1e10) ** 2), size)
