"""The result of `drift`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bhsplines import checks
from bhsplines.diffusion import simulation
from bhsplines.diffusion.check import DriftCheck, standardised_residuals
from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.diffusion.inputs import Steps, elapsed
from bhsplines.diffusion.lamperti import StateGrid
from bhsplines.inputs.numbers import finite_numbers
from bhsplines.results.curve import Curve
from bhsplines.results.fit import format_summary
from bhsplines.series.fit import BY_DRAW, SUMMARY_POINTS, SeriesFit, at_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEPT_STEPS = 100_000  # the first steps, which a fit keeps for its checks and plots
POTENTIAL_CELLS = 512
TABLE_POINTS = 1025  # of each draw's functions, in a simulation
MOST_DRAWS = 1000  # that a simulation or a check uses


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

    def diffusion(self, x: Any) -> np.ndarray:
        """Draws of sigma, not its square, at `x`: (chain, draw, point)."""
        return self.sigma(finite_numbers(x, "x")) * np.ones((*self.curve.level.shape, 1))

    def potential(self, x: Any) -> np.ndarray:
        """Draws of V with V' = -b, and V = 0 at the median state: (chain, draw, point)."""
        x = np.append(finite_numbers(x, "x"), np.median(self.states))
        (lower, upper), basis = self.bounds, self.curve.basis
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
        return self.curve.coefficients @ (integrals[:, -1:] - integrals[:, :-1]) * (upper - lower)

    def bands(self, x: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """The medians `drift, diffusion, potential`, each with its `_lower` and `_upper`, indexed by `x`.

        By default `x` is an even grid over the states that the drift was estimated from.
        """
        checks.number("prob", prob, 0, 1)
        x = self.even_states() if x is None else finite_numbers(x, "x")
        columns: dict[str, np.ndarray] = {}
        for name, function in (
            ("drift", self.function),
            ("diffusion", self.diffusion),
            ("potential", self.potential),
        ):
            values = np.quantile(function(x), [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=(0, 1))
            columns |= dict(zip((name, f"{name}_lower", f"{name}_upper"), values, strict=True))
        return pd.DataFrame(columns, pd.Index(x, name="x"))

    def even_states(self, count: int = 201) -> np.ndarray:
        """An even grid over the part of `bounds` that the path visited."""
        lower, upper = np.clip(self.grid.edges[[0, -1]], *self.bounds)
        return np.linspace(lower, upper, count)

    def simulate(
        self, t: Any, *, start: Any = None, paths: int = 1, substeps: int = simulation.SUBSTEPS, seed: int = 0
    ) -> np.ndarray:
        """Paths (path, time) at the times `t`, each under a posterior draw of the drift and the diffusion.

        `t` may hold date-times or durations if the fit's times did. `start` is by default the median
        state. The other arguments are those of `simulate_paths`.
        """
        t = t if self.time_unit is None else elapsed(t, self.time_unit)
        start = np.median(self.states) if start is None else start
        simulation.check_simulation(t, start, paths, substeps, seed)
        draws = np.random.default_rng([seed, 1]).choice(self.curve.level.size, min(paths, MOST_DRAWS))
        x, row = (
            np.linspace(self.grid.edges[0], self.grid.edges[-1], TABLE_POINTS),
            np.arange(paths) % len(draws),
        )

        def each_path(table: np.ndarray) -> Callable:
            table = np.broadcast_to(table[0], (len(draws), len(x)))

            def look_up(state: np.ndarray) -> np.ndarray:
                share = (state - x[0]) / (x[-1] - x[0])
                position = (share % 1 if self.grid.periodic else share.clip(0, 1)) * (len(x) - 1)
                left = np.minimum(position.astype(int), len(x) - 2)
                return table[row, left] * (left + 1 - position) + table[row, left + 1] * (position - left)

            return look_up

        drift, sigma = each_path(self.curve.take(draws)(x[:, None])), each_path(self.sigma.take(draws)(x))
        return simulation.simulate_paths(
            drift, sigma, t, start=start, paths=paths, substeps=substeps, seed=seed
        )

    def check(self, lags: int = 10) -> DriftCheck:
        """Whether the standardised residuals of the first 100,000 steps are white, of sd 1; printable."""
        checks.integer("lags", lags)
        return DriftCheck.of(self._residuals, self.steps.run, lags)

    def plot(self, prob: float = 0.95, *, simultaneous: bool = False, **where: Any) -> "Figure":
        """Plot the drift, the diffusion and the potential with bands, on `ax=` or `figure=` if given."""
        from bhsplines.diffusion import plots

        x = self.even_states(plots.style.GRID_POINTS)
        rate = f"drift per {self.time_unit}" if self.time_unit else "drift"
        functions = {rate: self.function(x), "diffusion": self.diffusion(x), "potential": self.potential(x)}
        return plots.drift(x, functions, self.name, self.states, prob, simultaneous, **where)

    def plot_residuals(self, lags: int = 20, **where: Any) -> "Figure":
        """Plot the residuals against the state, and their autocorrelation, on `ax=` or `figure=` if given."""
        from bhsplines.diffusion import plots

        return plots.residuals(self.check(lags), self.name, self.states, **where)

    @property
    def _spline(self) -> Curve | None:
        return self.sigma.curve if isinstance(self.sigma, LearntDiffusion) else None

    @cached_property
    def _residuals(self) -> np.ndarray:
        x, some = self.grid.middles, np.linspace(0, self.curve.level.size - 1, MOST_DRAWS).astype(int)
        drift, sigma = self.curve.average(x[:, None]), np.median(self.sigma.take(some)(x)[0], axis=0)
        return standardised_residuals(self.steps, self.grid, drift, sigma, self.substeps)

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
        return [heading, format_summary(self.summary()), str(self.check())]
