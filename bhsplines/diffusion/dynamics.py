"""A diffusion on the whole line: the fitted functions within a range, and a pull inwards beyond it."""

from dataclasses import dataclass

import numpy as np

from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.results.curve import Curve

REACH = 0.25  # the sd of an excursion beyond an end at the weakest pull, in widths of the range


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Arrays of draws are (chain, draw, point)."""

    curve: Curve
    sigma: KnownDiffusion | LearntDiffusion
    ends: np.ndarray  # of the range that the functions were estimated on, or of one period
    middle: float  # the median state
    pulls_inwards: bool
    is_positive: bool  # whether paths are reflected at zero

    @property
    def periodic(self) -> bool:
        return self.curve.maps[0].periodic

    @property
    def width(self) -> float:
        return float(np.ptp(self.ends))

    def take(self, draws: np.ndarray) -> "Dynamics":
        """Some of the draws, counted with the chains end to end, as one chain."""
        curve, sigma = self.curve.take(draws), self.sigma.take(draws)
        return Dynamics(curve, sigma, self.ends, self.middle, self.pulls_inwards, self.is_positive)

    def tails(self) -> tuple[np.ndarray, np.ndarray]:
        """Beyond each end the drift is a straight line: its value there, and its slope.

        A draw that pulls inwards at the end goes on as a line through the median state would, which suits an
        Ornstein-Uhlenbeck process. Any other starts from zero. Neither is flatter than `REACH` allows.
        """
        value = self.curve(self.ends[:, None])
        if not self.pulls_inwards:
            return value, 0 * value
        pull = np.maximum(value * [1, -1], 0)
        distance = np.maximum(np.abs(self.ends - self.middle), REACH * self.width)
        return pull * [1, -1], -np.maximum(
            pull / distance, self.sigma(self.ends) ** 2 / (2 * (REACH * self.width) ** 2)
        )

    def drift(self, x: np.ndarray) -> np.ndarray:
        values = self.curve(x[:, None])
        if self.pulls_inwards:
            (value, slope), side = self.tails(), 1 * (x > self.middle)
            beyond = x - x.clip(*self.ends)
            values = np.where(beyond == 0, values, value[..., side] + slope[..., side] * beyond)
        return values

    def diffusion(self, x: np.ndarray) -> np.ndarray:
        """Sigma, which keeps its edge values. A known one has a single draw."""
        return self.sigma(
            self.ends[0] + (x - self.ends[0]) % self.width if self.periodic else x.clip(*self.ends)
        )

    def beyond(self, x: np.ndarray) -> np.ndarray:
        """The drift's integral from the nearer end to `x`; zero within the range."""
        (value, slope), side, distance = self.tails(), 1 * (x > self.middle), x - x.clip(*self.ends)
        return (value[..., side] + slope[..., side] * distance / 2) * distance
