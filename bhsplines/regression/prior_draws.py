"""See what a prior means before fitting."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.bases import UnitMap
from bhsplines.errors import InputError
from bhsplines.priors import AdaptiveSpline, NoiseSummary, Prior
from bhsplines.regression.smooths import check_table_size
from bhsplines.results.curve import Curve

MAX_DRAWS = 100_000  # 1.3 GB on the default grid of a surface
GRID_POINTS = {1: 201, 2: 41, 3: 11}  # per axis
# With no data, defaults that would come from the data are those for noise of about 1.
UNIT_NOISE = NoiseSummary(unit=1.0, floor=0.0, peak=lambda: 1.0)


@dataclass(frozen=True, eq=False)
class PriorDraws:
    """Independent draws from `prior` at the points `x`."""

    prior: Prior
    x: np.ndarray  # (points, dimensions), in the unit cube
    sigma: np.ndarray  # (draw, point)
    function: np.ndarray  # (draw, point): the term before the link; a signal or drift under a series prior
    level: np.ndarray  # (draw,)
    scale: np.ndarray  # (draw,); one where the prior has no scale

    def plot(self, **where: Any) -> Any:
        """Some of the draws, with the law of the level, on `ax=` or `figure=` if given."""
        from bhsplines.regression.plots import priors

        return priors.draws(type(self.prior).__name__, self.x, self.sigma, self.level, **where)


def sample_prior(
    prior: Prior | None = None,
    x: Any = None,
    *,
    draws: int = 100,
    dimensions: int | None = None,
    seed: int = 0,
) -> PriorDraws:
    """Draw sigma(x), and the function W(x) inside its link, from a prior.

    An intercept, where the prior has one, is held at zero. Bounds left to the data are those for
    noise of about 1, and a default cap on the level is the one that a fit starts from.

    Parameters
    ----------
    prior
        Any prior; by default `AdaptiveSpline()`.
    x
        Points of the unit cube, (points,) or (points, dimensions). By default an even grid.
    draws
        The number of independent draws.
    dimensions
        The number of covariates, 1 to 3, where `x` is left out.
    seed
        The same seed gives the same draws.

    Examples
    --------
    >>> import bhsplines as bh
    >>> drawn = bh.sample_prior(bh.LogSpline(lower=0.1, average=2.0), draws=5)
    >>> drawn.sigma.shape, np.trapezoid(drawn.sigma, drawn.x[:, 0]).round(2)
    ((5, 201), array([2., 2., 2., 2., 2.]))
    """
    prior = AdaptiveSpline() if prior is None else prior
    checks.instance("prior", prior, Prior)
    checks.integer("draws", draws, most=MAX_DRAWS)
    checks.integer("seed", seed, least=0)
    points = _points(x, dimensions)
    d, cap = points.shape[1], prior.levels and prior.levels.max_level
    caps = (cap,) * d if cap else prior.first_caps(d, 0)
    check_table_size("The prior", prior, caps)
    term = prior.term(caps)
    levels, scales, coefficients = term.draw(np.random.default_rng(seed), draws)
    maps = (UnitMap(0.0, 1.0),) * d
    curve = Curve(
        "W", term.basis, maps, term.axis_levels[levels][None], coefficients[None], scales[None], caps
    )
    function = curve.on_unit_cube(points)[0]
    with np.errstate(over="ignore"):  # a heavy-tailed scale can give an infinite sigma
        sigma = np.sqrt(prior.sigma_link(UNIT_NOISE).variance(function))
    return PriorDraws(prior, points, sigma, function, curve.level[0], scales)


def plot_prior(prior: Prior | None = None, *, draws: int = 1000, dimensions: int = 1, seed: int = 0) -> Any:
    """Plot draws of sigma(x) from a prior beside the law of its level. Returns the Matplotlib figure."""
    return sample_prior(prior, draws=draws, dimensions=dimensions, seed=seed).plot()


def _points(x: Any, dimensions: int | None) -> np.ndarray:
    if x is None:
        d = 1 if dimensions is None else dimensions
        checks.integer("dimensions", d, most=3)
        axes = np.meshgrid(*[np.linspace(0, 1, GRID_POINTS[d])] * d, indexing="ij")
        return np.column_stack([axis.ravel() for axis in axes])
    try:
        points = np.column_stack([np.asarray(x, float)])
    except (TypeError, ValueError):
        raise InputError("x must be an array of numbers, (points,) or (points, dimensions).") from None
    if points.ndim != 2 or not 1 <= points.shape[1] <= 3 or dimensions not in (None, points.shape[1]):
        raise InputError(
            f"x must be (points,) or (points, {dimensions or '1 to 3'}); its shape is {points.shape}."
        )
    if not np.all((points >= 0) & (points <= 1)):
        raise InputError("x must lie in [0, 1]: priors are defined on the unit cube.")
    return points
