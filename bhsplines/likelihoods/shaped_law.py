"""An error law whose skew and tails differ from row to row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bhsplines.likelihoods.laws import ErrorLaw

# The two predictors act as skew = SKEW_UNIT x the first, and tails = TAILS_UNIT x exp(the second). So one
# unit of the first is a skewness of about one, and zero for the second a kurtosis of about 3.5.
SKEW_UNIT, TAILS_UNIT = 1 / 3, 1 / 3
# Past these the predictors change nothing. At a skew of 2 the skewness is 400, far beyond any sample's.
SKEW_LIMITS, TAILS_LIMITS = (-6.0, 6.0), (-4.0, 1.8)


def johnson_scale(tau: np.ndarray, epsilon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sd of Johnson's SU variable sinh(tau u + epsilon), for a standard normal u."""
    omega = np.exp(tau**2)
    return np.sqrt(omega) * np.sinh(epsilon), np.sqrt(
        np.expm1(tau**2) * (omega * np.cosh(2 * epsilon) + 1) / 2
    )


@dataclass(frozen=True, eq=False)
class ShapedLaw(ErrorLaw):
    """sinh(tau u + epsilon) for u from `base`, standardised as if u were normal. Arrays are by row."""

    base: ErrorLaw
    tau: np.ndarray
    epsilon: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, base: ErrorLaw, skew: np.ndarray, tails: np.ndarray) -> "ShapedLaw":
        """From the two predictors. Near the normal law, z = u + g (u^2 - 1) / 2 + tau^2 (u^3 - 3 u) / 6.

        So g acts linearly where Johnson's own epsilon has no effect. With h = 0 the law is log-normal.
        """
        g, h = SKEW_UNIT * np.clip(skew, *SKEW_LIMITS), TAILS_UNIT * np.exp(np.clip(tails, *TAILS_LIMITS))
        tau, epsilon = np.sqrt(g * g + h * h), np.arcsinh(g / h)
        return cls(base, tau, epsilon, *johnson_scale(tau, epsilon))

    def take(self, rows: Any) -> "ShapedLaw":
        return ShapedLaw(self.base, self.tau[rows], self.epsilon[rows], self.mean[rows], self.spread[rows])

    def to_base(self, z: np.ndarray) -> np.ndarray:
        return (np.arcsinh(self.mean + self.spread * z) - self.epsilon) / self.tau

    def from_base(self, u: np.ndarray) -> np.ndarray:
        return (np.sinh(np.clip(self.tau * u + self.epsilon, -300, 300)) - self.mean) / self.spread

    def logpdf(self, z: np.ndarray) -> np.ndarray:
        x = self.mean + self.spread * z
        return self.base.logpdf(self.to_base(z)) + np.log(self.spread / self.tau) - np.log1p(x * x) / 2

    def logpdf_slope(self, z: np.ndarray) -> np.ndarray:
        root = np.hypot(1, x := self.mean + self.spread * z)
        return self.spread / root * (self.base.logpdf_slope(self.to_base(z)) / self.tau - x / root)

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return self.base.cdf(self.to_base(z))

    def sf(self, z: np.ndarray) -> np.ndarray:
        return self.base.sf(self.to_base(z))

    def normal_score(self, z: np.ndarray) -> np.ndarray:
        return self.base.normal_score(self.to_base(z))

    def quantile(self, prob: Any) -> np.ndarray:
        return self.from_base(self.base.quantile(prob))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.from_base(self.base.sample(rng, shape))

    def describe(self) -> str:
        (lowest, highest) = limits = self.quantile(np.array([[0.025], [0.975]]))
        ends = [limits[:, row] for row in (np.argmin(lowest + highest), np.argmax(lowest + highest))]
        return "errors whose 95% range runs from {} to {} sigma".format(
            *(f"[{low:.2f}, {high:+.2f}]" for low, high in ends)
        )
