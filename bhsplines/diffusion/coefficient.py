"""A diffusion coefficient sigma(x), known or learnt."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bhsplines.errors import InputError
from bhsplines.priors import Link
from bhsplines.results.curve import Curve, take_draws

TABLE_POINTS = 2049  # interpolating a smooth sigma between them errs by about a millionth


def evaluate(function: Callable, x: np.ndarray, name: str, positive: bool = False) -> np.ndarray:
    """A user's function at the points `x`, checked. One written for single numbers is called on each."""
    try:
        with np.errstate(all="ignore"):
            try:
                values = function(x)
            except (TypeError, ValueError):
                values = [function(point) for point in x.tolist()]
        values = np.broadcast_to(np.asarray(values, float), x.shape)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must give one number for each x: {error}") from error
    if (bad := ~np.isfinite(values) | (positive & (values <= 0))).any():
        wanted = "positive and finite" if positive else "finite"
        raise InputError(f"`{name}` must be {wanted}, but at x = {x[bad][0]:g} it is {values[bad][0]:g}.")
    return values


@dataclass(frozen=True)
class KnownDiffusion:
    """A given sigma. Code cannot be saved, so a loaded fit interpolates the table."""

    x: np.ndarray
    values: np.ndarray
    period: float | None
    function: Callable | None = field(default=None, init=False, compare=False)

    @classmethod
    def of(cls, diffusion: Any, lower: float, upper: float, period: float | None) -> "KnownDiffusion":
        """From a number, or from a function on [lower, upper]."""
        if not callable(diffusion):
            return cls(np.array([lower]), np.array([float(diffusion)]), None)
        x = np.linspace(lower, upper, TABLE_POINTS)
        known = cls(x, evaluate(diffusion, x, "diffusion", positive=True), period)
        object.__setattr__(known, "function", diffusion)
        return known

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """sigma at `x`: (1, 1, point)."""
        if self.function is not None:
            return evaluate(self.function, x, "diffusion", positive=True)[None, None]
        return np.interp(x, self.x, self.values, period=self.period)[None, None]

    def check_period(self, x: np.ndarray) -> None:
        """Refuse a function that differs at `x` from its values in [0, period], which are those tabulated."""
        if self.period is None:
            return
        here, wrapped = self(x)[0, 0], self(x % self.period)[0, 0]
        if (bad := ~np.isclose(here, wrapped, rtol=1e-2, atol=0)).mean() > 0.01:
            raise InputError(
                f"`diffusion` must have period {self.period:g}, but it is {here[bad][0]:g} at "
                f"x = {x[bad][0]:g} and {wrapped[bad][0]:g} at x = {x[bad][0] % self.period:g}."
            )

    def take(self, draws: np.ndarray) -> "KnownDiffusion":
        return self


@dataclass(frozen=True)
class LearntDiffusion:
    """Draws of sigma = unit sqrt(link.variance(intercept + curve(x)))."""

    intercept: np.ndarray  # (chain, draw, 1)
    curve: Curve | None
    link: Link
    unit: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Draws (chain, draw, point)."""
        eta = self.intercept + (np.zeros(len(x)) if self.curve is None else self.curve(x[:, None]))
        return self.unit * np.sqrt(self.link.variance(eta))

    def take(self, draws: np.ndarray) -> "LearntDiffusion":
        """Some of the draws, counted with the chains end to end, as one chain."""
        curve = None if self.curve is None else self.curve.take(draws)
        return LearntDiffusion(take_draws(self.intercept, draws), curve, self.link, self.unit)
