"""The result of `drift`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bhsplines import checks
from bhsplines.diffusion import forecast, long_run, simulation
from bhsplines.diffusion.check import DriftCheck, standardised_residuals
from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.diffusion.dynamics import Dynamics
from bhsplines.diffusion.grid import StateGrid
from bhsplines.diffusion.inputs import SECONDS, Steps, elapsed, time_ahead
from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs.limits import check_limit
from bhsplines.inputs.numbers import finite_numbers
from bhsplines.results.curve import Curve
from bhsplines.results.fit import format_summary
from bhsplines.series.fit import BY_DRAW, SUMMARY_POINTS, SeriesFit, at_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEPT_STEPS = 100_000  # the first steps, which a fit keeps for its checks and plots
POTENTIAL_CELLS = 512  # two for each term under the largest default cap
FAN_POINTS = 60  # enough for the fan to look smooth
OFTEN_OUTSIDE = 0.025  # of simulated values: as many as lie beyond a 95% limit
MOST_POINTS = 10_000  # of a forecast or a stationary density
NO_REVERSION = (
    "The series does not show mean reversion: a random walk could have made it. So what the fit says of the "
    "long run rests on the prior, and on the pull inwards beyond the range visited."
)


def median_and_limits(draws: np.ndarray, prob: float) -> pd.DataFrame:
    """Of draws (chain, draw, point), with a row for each point. A draw may be infinite."""
    checks.number("prob", prob, 0, 1)
    values = np.quantile(draws, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=(0, 1), method="nearest")
    return pd.DataFrame(values.T, columns=["median", "lower", "upper"])


@dataclass(frozen=True, repr=False, eq=False)
class DriftFit(SeriesFit):
    """The posterior of dX = b(X) dt + sigma(X) dW. `function` is the drift b, per unit of time."""

    sigma: KnownDiffusion | LearntDiffusion
    substeps: int
    step_count: int
    steps: Steps
    grid: StateGrid
    name: str  # of the state
    time_unit: str | None  # where the times were date-times or durations
    trace: Steps | None = None  # some of the steps, ending with the last observation
    is_one_path: bool = True
    backwards: bool = False
    pulls_inwards: bool = False  # beyond the fitted range; otherwise the drift keeps its edge values
    is_positive: bool = False
    reverts: bool = True  # whether the series shows mean reversion
    widening: tuple[float, ...] | None = None  # of a robust fit's bands, for memory in its residuals

    @property
    def curves(self) -> Sequence[Curve]:
        return (self.curve,) if self._spline is None else (self.curve, self._spline)

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval on which the drift was estimated, or one period."""
        return self.curve.maps[0].lower, self.curve.maps[0].upper

    @property
    def states(self) -> np.ndarray:
        """Where the kept steps start, wrapped if the drift is periodic."""
        return self.steps.start % self.bounds[1] if self.grid.periodic else self.steps.start

    def function(self, x: Any) -> np.ndarray:
        """Draws of the drift at `x`: (chain, draw, point). Beyond the fitted range, each pulls inwards."""
        return self._dynamics.drift(finite_numbers(x, "x"))

    def diffusion(self, x: Any) -> np.ndarray:
        """Draws of sigma, not its square, at `x`: (chain, draw, point)."""
        return self.sigma(finite_numbers(x, "x")) * np.ones((*self.curve.level.shape, 1))

    def potential(self, x: Any) -> np.ndarray:
        """Draws of V with V' = -b, and V = 0 at the median state: (chain, draw, point)."""
        x = np.append(finite_numbers(x, "x"), np.median(self.states))
        (lower, upper), basis, tails = self.bounds, self.curve.basis, np.zeros(1)
        if self.pulls_inwards:
            tails, x = self._dynamics.beyond(x)[..., :-1], x.clip(*self._dynamics.ends)
        # Integrate the basis once, by Gauss's rule in each cell; a draw is then one product.
        nodes, weights = np.polynomial.legendre.leggauss(3)
        inner = (np.arange(POTENTIAL_CELLS)[:, None] + (nodes + 1) / 2) / POTENTIAL_CELLS
        cells = (
            basis.features(inner.reshape(-1, 1)).reshape(-1, *inner.shape) @ weights / (2 * POTENTIAL_CELLS)
        )
        totals, edges = np.pad(cells.cumsum(1), ((0, 0), (1, 0))), np.linspace(0, 1, POTENTIAL_CELLS + 1)
        inside = self.curve.maps[0](x)
        beyond = (x - lower) / (upper - lower) - inside  # whole periods, or the distance past an end
        rate = totals[:, -1:] if self.grid.periodic else basis.features(inside[:, None])
        integrals = np.array([np.interp(inside, edges, total) for total in totals]) + rate * beyond
        return self.curve.coefficients @ (integrals[:, -1:] - integrals[:, :-1]) * (upper - lower) - tails

    def bands(self, x: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """The medians `drift, diffusion, potential`, each with its `_lower` and `_upper`, indexed by `x`.

        By default `x` is an even grid over the states that the drift was estimated from.
        """
        x = self.even_states() if x is None else finite_numbers(x, "x")
        columns: dict[str, np.ndarray] = {}
        for name, function in (
            ("drift", self.function),
            ("diffusion", self.diffusion),
            ("potential", self.potential),
        ):
            values = median_and_limits(function(x), prob).to_numpy().T
            columns |= dict(zip((name, f"{name}_lower", f"{name}_upper"), values, strict=True))
        return pd.DataFrame(columns, pd.Index(x, name="x"))

    def even_states(self, count: int = 201) -> np.ndarray:
        """An even grid over the part of `bounds` that the path visited."""
        lower, upper = np.clip(self.grid.edges[[0, -1]], *self.bounds)
        return np.linspace(lower, upper, count)

    def simulate(
        self, t: Any, *, start: Any = None, paths: int = 1, substeps: int | None = None, seed: int = 0
    ) -> np.ndarray:
        """Paths (path, time) at the times `t`, each under a posterior draw of the drift and the diffusion.

        `t` may hold date-times or durations if the fit's times did. `start` is by default the median
        state, and `substeps` as many as the drift needs. The other arguments are those of `simulate_paths`.
        """
        t = t if self.time_unit is None else elapsed(t, self.time_unit)
        start = np.median(self.states) if start is None else start
        duration, first = simulation.check_simulation(
            t, start, paths, 1 if substeps is None else substeps, seed
        )
        values, outside = forecast.simulate(
            self._dynamics, self._summary_points(), duration, self._allowed(first), substeps, seed
        )
        if outside[-1] and np.mean(values != values.clip(*self._dynamics.ends)) > OFTEN_OUTSIDE:
            warn(
                f"{outside[-1]:.0%} of the paths leave the fitted range, beyond which the drift is assumed.",
                DataWarning,
            )
        return values

    def forecast(
        self, t: Any, start: float | None = None, prob: float = 0.95, *, seed: int = 0
    ) -> pd.DataFrame:
        """The process at the times `t` ahead, from `start` or else from the last value.

        `t` holds numbers or, if the fit's times were such, durations or date-times.

        Returns
        -------
        pandas.DataFrame
            `mean, median, lower, upper` of 8,000 simulated paths; and `outside`, the share of them that
            have left the fitted range by then, and so rest on the pull that is assumed beyond it.

        Examples
        --------
        >>> import bhsplines as bh
        >>> fit = bh.drift("x", "t", data=bh.datasets.nino12(), diffusion=1.5, substeps=1)
        >>> fit.forecast([0, 1], start=2.0)["median"].round().tolist()
        [2.0, 1.0]
        """
        checks.number("prob", prob, 0, 1)
        ahead = time_ahead(t, self.time_unit, self._trace.end[-1], self.backwards)
        table = self._forecast(ahead, start, [0.5, (1 - prob) / 2, (1 + prob) / 2], seed)
        table = table.set_axis(["median", "lower", "upper", "mean", "outside"], axis=1)
        return table.set_axis(pd.Index(ahead, name="ahead"))[["mean", "median", "lower", "upper", "outside"]]

    def stationary(self, x: Any) -> np.ndarray:
        """Draws of the stationary density at `x`: (chain, draw, point)."""
        x = finite_numbers(x, "x")
        check_limit(len(x), MOST_POINTS, "points in `x`", "Ask for fewer.")
        return long_run.stationary(self._ergodic(), x)

    def first_passage(self, start: float, level: float) -> np.ndarray:
        """Draws of the mean time to reach `level` from `start`: (chain, draw)."""
        start, level = self._state("start", start), self._state("level", level)
        ends = self._dynamics.ends
        if not (self.grid.periodic or ends[0] <= level <= ends[1]):
            warn(
                f"The level {level:g} is beyond the fitted range, where the drift is only assumed.",
                DataWarning,
            )
        return long_run.first_passage(self._ergodic(), start, level)

    def check(self, lags: int = 10) -> DriftCheck:
        """Whether the standardised residuals of the first 100,000 steps are white and normal; printable."""
        checks.integer("lags", lags)
        return DriftCheck.of(self._residuals, self.steps.with_times(), lags, self.widening)

    def plot(self, prob: float = 0.95, *, simultaneous: bool = False, **where: Any) -> "Figure":
        """Plot the drift, the diffusion and the potential with bands, and the series.

        It draws on `figure=` or `ax=` if given; three Axes leave the series out.
        """
        from bhsplines.diffusion import plots

        x = self.even_states(plots.style.GRID_POINTS)
        rate = f"drift per {self.time_unit}" if self.time_unit else "drift"
        functions = {rate: self.function(x), "diffusion": self.diffusion(x), "potential": self.potential(x)}
        return plots.overview(x, functions, self._trace, self.name, self.states, prob, simultaneous, **where)

    def plot_forecast(
        self, t: Any, start: float | None = None, prob: float = 0.95, *, seed: int = 0, **where: Any
    ) -> "Figure":
        """Plot the series, and a fan chart as far as the last of the times `t` ahead."""
        from bhsplines.diffusion import plots

        checks.number("prob", prob, 0, 1)
        last, inner = self._trace.end[-1], min(0.5, prob * 0.6)
        # Closer at first, where the fan opens as a square root.
        ahead = time_ahead(t, self.time_unit, last, self.backwards).max() * np.linspace(0, 1, FAN_POINTS) ** 2
        table = self._forecast(
            ahead, start, [(1 + share) / 2 for share in (-prob, -inner, 0, inner, prob)], seed
        )
        ahead = -ahead if self.backwards else ahead
        if isinstance(last, np.datetime64):
            ahead = (ahead * SECONDS[str(self.time_unit)] * 1e6).astype("timedelta64[us]")
        return plots.fan(self._trace, self.name, last + ahead, table, self._dynamics.ends, **where)

    def plot_residuals(self, lags: int = 20, **where: Any) -> "Figure":
        """Plot the residuals against the state, and their autocorrelation, on `ax=` or `figure=` if given."""
        from bhsplines.diffusion import plots

        return plots.residuals(self.check(lags), self.name, self.states, **where)

    @property
    def _spline(self) -> Curve | None:
        return self.sigma.curve if isinstance(self.sigma, LearntDiffusion) else None

    @cached_property
    def _residuals(self) -> np.ndarray:
        return standardised_residuals(self.steps, self.grid, self.curve, self.sigma, self.substeps)

    @cached_property
    def _dynamics(self) -> Dynamics:
        ends, middle = self.even_states(2), float(np.median(self.states))
        return Dynamics(self.curve, self.sigma, ends, middle, self.pulls_inwards, self.is_positive)

    @property
    def _trace(self) -> Steps:
        return self.steps.with_times() if self.trace is None else self.trace

    def _ergodic(self) -> Dynamics:
        """For questions of the long run, which a drift that keeps its edge values cannot answer."""
        if not self.reverts:
            warn(NO_REVERSION, DataWarning)
        return replace(self._dynamics, pulls_inwards=not self.grid.periodic)

    def _state(self, name: str, value: Any) -> float:
        if len(values := finite_numbers(value, name)) != 1:
            raise InputError(f"`{name}` must be one value; it has {len(values)}.")
        return float(self._allowed(values)[0])

    def _allowed(self, x: np.ndarray) -> np.ndarray:
        if self.is_positive and x.min() < 0:
            raise InputError(f"The fit has positive=True, so it never takes the value {x.min():g}.")
        return x

    def _forecast(self, ahead: np.ndarray, start: Any, probs: list[float], seed: int) -> pd.DataFrame:
        checks.integer("seed", seed, least=0)
        check_limit(len(ahead), MOST_POINTS, "times in `t`", "Ask for fewer.")
        if start is None and self.trace is None and self.step_count > len(self.steps.start):
            raise InputError("This saved fit does not hold the last value of its series. Give `start`.")
        if start is None and not self.is_one_path:
            raise InputError("The fit has several paths, each with its own last value. Give `start`.")
        start = self._trace.start[-1] + self._trace.increment[-1] if start is None else start
        table = forecast.forecast(
            self._dynamics, self._summary_points(), ahead, self._state("start", start), probs, seed
        )
        if not self.reverts:
            self._refuse_a_trend(table)
            warn(NO_REVERSION, DataWarning)
        if not self.grid.periodic and self.grid.edges[0] >= 0 > table[min(probs)].min():
            warn(
                "The series is never negative, but its forecast is. To prevent that, fit with positive=True.",
                DataWarning,
            )
        return table

    def _refuse_a_trend(self, table: pd.DataFrame) -> None:
        """If most paths leave by an edge where the drift is surely outwards, the data refute the pull."""
        ends, is_up = self._dynamics.ends, table["mean"].mean() > self._dynamics.ends.mean()
        is_outwards = (self.curve(ends[[int(is_up)], None]) > 0) == is_up
        if table["outside"].max() > 0.5 and is_outwards.mean() > 0.975:
            raise InputError(
                f"The series trends {'up' if is_up else 'down'}wards out of its range, beyond which a "
                "forecast would be pulled back. Subtract the trend, or fit the growth rates."
            )

    def _summary_points(self) -> np.ndarray:
        return np.unique(np.quantile(self.states, SUMMARY_POINTS))

    def _summary_draws(self) -> dict[str, Any]:
        rows, x = super()._summary_draws(), self._summary_points()
        if self._spline is not None:
            return rows | at_points("diffusion", x, self.sigma(x))
        return rows | (
            {"diffusion": self.sigma(x)[..., 0]} if isinstance(self.sigma, LearntDiffusion) else {}
        )

    def _variables(self) -> tuple[dict[str, Any], dict[str, Any]]:
        variables, coords = super()._variables()
        if self._spline is not None:
            variables["diffusion_level"] = (BY_DRAW, self._spline.level)
            variables["diffusion_scale"] = (BY_DRAW, self._spline.scale)
        elif isinstance(self.sigma, LearntDiffusion):
            variables["diffusion"] = (BY_DRAW, self.sigma(np.zeros(1))[..., 0])
        return variables, coords

    def _report(self) -> list[str]:
        lower, upper = self.bounds
        where = f"with period {upper:g}" if self.grid.periodic else f"on [{lower:.4g}, {upper:.4g}]"
        sigma = "a learnt spline" if self._spline else "a learnt constant"
        likelihood = "the Euler likelihood" if self.substeps == 1 else f"{self.substeps} substeps each"
        heading = (
            f"Drift of {self.name} {where}, per {self.time_unit or 'unit of time'}; the diffusion is "
            f"{'known' if isinstance(self.sigma, KnownDiffusion) else sigma}\n"
            f"{self.step_count:,} steps, {likelihood}"
        )
        findings = "\n".join([str(self.check()), *[NO_REVERSION] * (not self.reverts)])
        return [heading, format_summary(self.summary()), findings]
