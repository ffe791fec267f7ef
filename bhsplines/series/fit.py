"""Fits of one function with a series prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bhsplines.inputs.numbers import finite_numbers
from bhsplines.results.curve import Curve
from bhsplines.results.fit import Fit, format_summary, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BY_DRAW = ("chain", "draw")
SUMMARY_POINTS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


@dataclass(frozen=True, repr=False, eq=False)
class SeriesFit(Fit):
    """What the fits of a signal and of a drift share."""

    curve: Curve

    @property
    def curves(self) -> Sequence[Curve]:
        return (self.curve,)

    def function(self, x: Any) -> np.ndarray:
        """Draws of the function at `x`: (chain, draw, point). Beyond its interval it keeps its edge value."""
        return self.curve(finite_numbers(x, "x")[:, None])

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The level, the scale and the function at five points: `mean, sd, lower, upper, ess, r_hat`."""
        rows = self._summary_draws()
        return summarise(np.stack(list(rows.values()), axis=2), pd.Index(list(rows), name="quantity"), prob)

    def _summary_points(self) -> np.ndarray:
        return SUMMARY_POINTS

    def _summary_draws(self) -> dict[str, Any]:
        x = self._summary_points()
        values = at_points(self.curve.label, x, self.function(x))
        return values | {"level": self.curve.level, "scale": self.curve.scale}

    def _variables(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables = {
            "level": (BY_DRAW, self.curve.level),
            "scale": (BY_DRAW, self.curve.scale),
            "coefficients": ((*BY_DRAW, "j"), self.curve.coefficients),
        }
        return variables, {"j": np.arange(1, self.curve.coefficients.shape[2] + 1)}


@dataclass(frozen=True, repr=False, eq=False)
class WhiteNoiseFit(SeriesFit):
    """The posterior of a signal in white noise."""

    n: float

    def plot(self, prob: float = 0.95, *, simultaneous: bool = False, **where: Any) -> "Figure":
        """Plot the signal with its credible band, on `ax=` or `figure=` if given."""
        from bhsplines.series import plots

        return plots.signal(self.curve, prob, simultaneous, **where)

    def _report(self) -> list[str]:
        kind = getattr(self.curve.basis, "kind", "")
        return [f"Signal in white noise: n = {self.n:g}, {kind} basis", format_summary(self.summary())]


def at_points(label: str, x: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
    """Name the draws (chain, draw, point) at each point, with enough digits to tell the points apart."""
    digits = 3 + int(max(np.log10(np.abs(x).max() / np.ptp(x)), 0)) if np.ptp(x) else 6
    return {f"{label}({point:.{digits}g})": draws[..., i] for i, point in enumerate(x)}
