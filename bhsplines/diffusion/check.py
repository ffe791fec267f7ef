"""Check a fitted diffusion by its residuals, which are uncorrelated and nearly normal if it is one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri, stdtrit

from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.diffusion.grid import StateGrid
from bhsplines.diffusion.inputs import Steps
from bhsplines.diffusion.lamperti import Lamperti
from bhsplines.inputs.categories import label_of
from bhsplines.priors.laws import normal_nodes
from bhsplines.regression.checks.shape import moments
from bhsplines.results.curve import Curve
from bhsplines.runtime.arrays import spaced

LEVEL = 0.01  # of the tests of memory and of size
SD_TOLERANCE = 1.1  # a factor on sigma that changes the bands too little to report
JUMP_LEVEL = 1e-3  # the chance that any normal step is called a jump
EXCESS_KURTOSIS = 0.7  # as for a regression: less does not matter
MEMORY_STEPS, MEMORY_LAGS = 100_000, 200  # the first steps, and the most lags, from which memory is judged
DICKEY_FULLER = -2.86  # the 5% point of their t statistic, with an intercept
FEWEST_LONG = 20  # steps, which give their sd to 16%
SHOWN = 5  # jumps, by their times
_NODES, _WEIGHTS = normal_nodes(7)


def standardised_residuals(
    steps: Steps, grid: StateGrid, curve: Curve, diffusion: KnownDiffusion | LearntDiffusion, substeps: int
) -> np.ndarray:
    """Each step less its expected change, over its sd, at the posterior's centre.

    With substeps this is in Lamperti's coordinate, where a step is closest to normal, and its mean
    and variance are carried through the substeps by quadrature.
    """
    (start, increment, duration, *_), some = steps, spaced(curve.level.size, 400)
    drift, sigma = (
        curve.average(grid.middles[:, None]),
        np.median(diffusion.take(some)(grid.middles)[0], axis=0),
    )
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


def autocorrelations(values: np.ndarray, run: np.ndarray, lags: int) -> Iterator[tuple[int, float, float]]:
    """Each lag within unbroken stretches, with its autocorrelation and that one's standard error."""
    centred = (values - values.mean()) / (values.std() or 1.0)
    for lag in range(1, min(lags, len(run) // 4) + 1):
        products = (centred[lag:] * centred[:-lag])[run[lag:] == run[:-lag]]
        if products.any():  # the sum of squares keeps a test valid where the variance clusters
            yield lag, products.mean(), np.sqrt(products @ products) / len(products)


def memory(values: np.ndarray, run: np.ndarray) -> float:
    """The factor by which autocorrelation raises the variance of their sum. For a diffusion it is one.

    As in Geyer's (1992) estimate, lags count while they are positive. The first must also be beyond chance.
    """
    factor = 1.0
    for lag, value, error in autocorrelations(values[:MEMORY_STEPS], run[:MEMORY_STEPS], MEMORY_LAGS):
        if value <= (ndtri(1 - LEVEL) * error if lag == 1 else 0):
            break
        factor += 2 * value
    return float(factor)


def _long_steps(residuals: np.ndarray, duration: np.ndarray) -> float:
    """The sd at steps over 1.5 times the median length over that of the rest, if it is beyond chance."""
    is_long = duration > 1.5 * np.median(duration)
    if is_long.sum() < FEWEST_LONG:
        return 1.0
    squares = residuals[is_long] ** 2, residuals[~is_long] ** 2
    gap = math.log(squares[0].mean() / squares[1].mean())
    error = math.sqrt(sum(max(one.var() / one.mean() ** 2, 2) / len(one) for one in squares))
    return (
        math.exp(gap / 2)
        if abs(gap) > max(ndtri(1 - JUMP_LEVEL) * error, 2 * math.log(SD_TOLERANCE))
        else 1.0
    )


def shows_mean_reversion(steps: Steps) -> bool:
    """Dickey and Fuller's (1979) test against a random walk, with White's standard error.

    The posterior cannot say: a random walk's path always seems to turn back at its own extremes.
    """
    start, increment, duration, *_ = steps
    x = start - np.average(start, weights=duration)
    if not (information := duration @ x**2):
        return False
    slope = increment @ x / information
    left = increment - duration * (slope * x + increment.sum() / duration.sum())
    return bool(increment @ x < DICKEY_FULLER * np.linalg.norm(x * left))


@dataclass(frozen=True, repr=False, eq=False)
class DriftCheck:
    """The residuals' size, tails and autocorrelation within unbroken stretches. `print` explains it."""

    residuals: np.ndarray
    table: pd.DataFrame  # by lag: `autocorrelation`, and its standard error `se` under the model
    jumps: pd.DataFrame  # by the time at which each ends: its `change`, and its `size` in usual sds
    widening: tuple[float, ...] | None  # of the drift's and sigma's bands; None if the fit is not robust
    long_steps: float  # the sd of their residuals over the others'; one unless it is clearly off

    @classmethod
    def of(
        cls, residuals: np.ndarray, steps: Steps, lags: int, widening: tuple[float, ...] | None
    ) -> "DriftCheck":
        rows = list(autocorrelations(residuals, steps.run, lags))
        table = pd.DataFrame(rows, columns=["lag", "autocorrelation", "se"]).set_index("lag")
        # Jumps swell the sd itself, so sizes are measured by the 90% point, which they leave alone. Its own
        # error is allowed for by a t law: it has about 0.6 of the sd's information.
        away, count = residuals - np.median(residuals), len(residuals)
        size = away / (np.quantile(np.abs(away), 0.9) / ndtri(0.95) or residuals.std() or 1.0)
        is_jump = np.abs(size) > -stdtrit(0.6 * count, JUMP_LEVEL / (2 * count))
        jumps = pd.DataFrame({"change": steps.increment, "size": size}, pd.Index(steps.end, name="time"))
        return cls(residuals, table, jumps[is_jump], widening, _long_steps(residuals, steps.duration))

    @property
    def kurtosis(self) -> float:
        return moments(self.residuals)[1]

    @property
    def has_normal_tails(self) -> bool:
        limit = max(EXCESS_KURTOSIS, 4.5 * math.sqrt(24 / len(self.residuals)))
        return self.jumps.empty and self.kurtosis - 3 <= limit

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
        return (
            self.p_value >= LEVEL
            and self.has_unit_sd
            and self.has_normal_tails
            and self.long_steps == 1
            and max(self.widening or [1]) == 1
        )

    def __repr__(self) -> str:
        return "\n".join(
            filter(None, (self._memory(), self._tails(), self._size(), self._clock(), self._allowance()))
        )

    def _size(self) -> str:
        return (
            f"The steps are {np.sqrt(np.mean(self.residuals**2)):.3g} times as large as the diffusion says, "
            "so the bands are wrong. A given `diffusion` is sigma, not its square, in the units of x and t; "
            "coarse steps need `substeps`."
        ) * (not self.has_unit_sd)

    def _clock(self) -> str:
        if self.long_steps == 1:
            return ""
        return (
            f"The longer steps' residuals are {self.long_steps:.2f} times as large as the others'. If the "
            "process stands still at times, as a market does at weekends, count the steps instead: t=1."
        )

    def _tails(self) -> str:
        if self.has_normal_tails:
            return ""
        found = f"Heavy tails: the residuals' kurtosis is {self.kurtosis:.3g}, against 3."
        if count := len(self.jumps):
            largest = self.jumps.iloc[np.argsort(-self.jumps["size"].abs())[:SHOWN]]
            times = [f"{time:.8g}" if isinstance(time, float) else label_of(time) for time in largest.index]
            listed = ", ".join(
                f"{time} ({change:+.3g})" for time, change in zip(times, largest["change"], strict=True)
            )
            size = largest["size"].abs().max()
            found += f" Jumps: {count:,}, of up to {size:.0f} usual sds; the largest at time {listed}."
        bands = (
            "The bands do not allow" if self.widening is None else "Sigma includes them, and the bands allow"
        )
        return f"{found}\n{bands} for that. Simulations and forecasts have normal steps."

    def _allowance(self) -> str:
        if self.widening is None or max(self.widening) == 1:
            return ""
        of_drift, of_sigma = self.widening
        return (
            f"For memory, the drift's bands are {of_drift:.2f} times as wide, and sigma's {of_sigma:.2f}."
        ) + " Large steps come in clusters." * (of_sigma > 1)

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
        return f"{facts}\nThis memory can come from {cause}." + " The bands do not allow for it." * (
            self.widening is None
        )
