"""Check a fitted diffusion by its residuals, which are uncorrelated if the process is Markov."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from bhsplines.diffusion.inputs import Steps
from bhsplines.diffusion.lamperti import Lamperti, StateGrid

LEVEL = 0.01
SD_TOLERANCE = 1.1  # a factor on sigma that changes the bands too little to report
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()


def standardised_residuals(
    steps: Steps, grid: StateGrid, drift: np.ndarray, sigma: np.ndarray, substeps: int
) -> np.ndarray:
    """Each step less its expected change, over its sd, for `drift` and `sigma` tabulated on the `grid`.

    With substeps this is in Lamperti's coordinate, where a step is closest to normal, and its mean
    and variance are carried through the substeps by quadrature.
    """
    start, increment, duration, _ = steps
    if substeps == 1:
        expected, sd = (
            grid.interpolate(drift, start) * duration,
            grid.interpolate(sigma, start) * np.sqrt(duration),
        )
        return (increment - expected) / sd
    tables = Lamperti.of(np.diff(grid.edges), drift, sigma, grid.periodic)
    mean, variance = tables.transform(grid.locate(start)), np.zeros(len(start))
    for _ in range(substeps):
        y = mean[:, None] + np.sqrt(variance)[:, None] * _NODES
        change, spread = tables.transition(y, duration[:, None] / substeps)
        mean = (y + change) @ _WEIGHTS
        variance = ((y + change - mean[:, None]) ** 2 + spread) @ _WEIGHTS
    return (tables.transform(grid.locate(start + increment)) - mean) / np.sqrt(variance)


@dataclass(frozen=True, repr=False, eq=False)
class DriftCheck:
    """The residuals' size, and their autocorrelation within unbroken stretches. `print` explains it."""

    residuals: np.ndarray
    table: pd.DataFrame  # by lag: `autocorrelation`, and its standard error `se` under the model

    @classmethod
    def of(cls, residuals: np.ndarray, run: np.ndarray, lags: int) -> "DriftCheck":
        centred, rows = residuals - residuals.mean(), {}
        for lag in range(1, min(lags, len(run) // 4) + 1):
            products = (centred[lag:] * centred[:-lag])[run[lag:] == run[:-lag]] / centred.var()
            if products.any():  # the sum of squares keeps the test valid where the variance clusters
                rows[lag] = products.mean(), np.sqrt(products @ products) / len(products)
        table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="lag"), ["autocorrelation", "se"])
        return cls(residuals, table)

    @property
    def p_value(self) -> float:
        """Of the portmanteau test that every lag's autocorrelation is zero."""
        z = (self.table["autocorrelation"] / self.table["se"]).to_numpy(float)
        return float(chdtrc(len(z), z @ z)) if len(z) else 1.0

    @property
    def has_unit_sd(self) -> bool:
        """Whether the residuals are as large as the diffusion says, within chance or a factor of 1.1."""
        squares = self.residuals**2
        chance = ndtri(1 - LEVEL / 2) * max(squares.std(), np.sqrt(2)) / np.sqrt(len(squares))
        return bool(
            abs(squares.mean() - 1) <= chance or SD_TOLERANCE**-2 <= squares.mean() <= SD_TOLERANCE**2
        )

    @property
    def passed(self) -> bool:
        return self.p_value >= LEVEL and self.has_unit_sd

    def __repr__(self) -> str:
        if self.has_unit_sd:
            return self._memory()
        size = np.sqrt(np.mean(self.residuals**2))
        return (
            f"{self._memory()}\nThe steps are {size:.3g} times as large as the "
            "diffusion says, so the bands are wrong. A given `diffusion` is sigma, not its square, in the "
            "units of x and t; coarse steps need `substeps`."
        )

    def _memory(self) -> str:
        if self.table.empty:
            return "Residuals: the unbroken stretches are too short to check their autocorrelation."
        values = self.table["autocorrelation"]
        lag = (values / self.table["se"]).abs().idxmax()
        facts = (
            f"Residuals: sd {self.residuals.std():.2f}; autocorrelation over {len(values)} lags has "
            f"p = {self.p_value:.2g}, and is clearest at lag {lag} ({values[lag]:+.2f})."
        )
        if self.p_value >= LEVEL:
            return f"{facts} That fits a diffusion." if self.passed else facts
        cause = (
            "noise in the measurements"
            if lag == 1 and values[lag] < 0
            else "averaging, seasons or hidden states"
        )
        return f"{facts}\nThe bands do not allow for this memory, which can come from {cause}."
