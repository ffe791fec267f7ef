"""Plots of a regression. Its modules load Matplotlib, so each waits until a plot is wanted."""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bhsplines.regression.centiles import CENTILES
from bhsplines.regression.draws import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RegressionPlots:
    """The plots of a `RegressionFit`. `where` is `ax=`, with one Axes for each panel, or `figure=`."""

    @property
    def estimate(self) -> Estimate:
        raise NotImplementedError

    def plot(
        self, *, x: str | None = None, by: str | None = None, prob: float = 0.95, **where: Any
    ) -> "Figure":
        """Up to 16 effects on the mean, then `plot_data` and `plot_sigma`: six panels at most.

        The effects are left out if `x` is given, or if the mean has one covariate.
        """
        return _module("panels").overview(self.estimate, x, by=by, prob=prob, **where)

    def plot_data(
        self, x: str | None = None, *, by: str | None = None, prob: float = 0.95, **where: Any
    ) -> "Figure":
        """The response against the column `x`, with the mean, its band, and the band of a new observation.

        By default `x` is the first covariate of a smooth term, or else the first numeric one. The others and
        the weight are held at their median or commonest value. Each point is moved to where it would lie
        there, keeping its centile, so the band should hold `prob` of the points.

        `by` names a category whose 8 commonest values each get a colour. One of at most four values is used
        unasked if it is the `by=` of a smooth of `x`, or the only other covariate.
        """
        return _module("panels").data(self.estimate, x, by=by, prob=prob, **where)

    def plot_sigma(
        self, x: str | None = None, *, by: str | None = None, prob: float = 0.95, **where: Any
    ) -> "Figure":
        """Sigma against the column `x`, or against up to 12 of its covariates, with the others typical."""
        return _module("panels").sigma(self.estimate, x, by=by, prob=prob, **where)

    def plot_terms(
        self, names: str | Sequence[str] | None = None, *, prob: float = 0.95, **where: Any
    ) -> "Figure":
        """Every smooth term, or those in `names`, spelt as in `levels()`.

        A curve has its median, a pointwise band, and a simultaneous band that holds `prob` of the whole
        curves. A surface has its posterior mean and sd. A term of three covariates has its posterior mean at
        the 10%, 50% and 90% points of the third.
        """
        return _module("terms").terms(self.estimate, names, prob=prob, **where)

    def plot_effects(
        self,
        x: str | Sequence[str] | None = None,
        along: str | None = None,
        *,
        on: str = "mean",
        by: str | None = None,
        units: str = "model",
        prob: float = 0.95,
        **where: Any,
    ) -> "Figure":
        """The `effects` of `x`, or of every covariate. Unless one is named, slopes are per sd of their own.

        With `along`, the effect of one covariate as every row is moved along that column, which may be `x`
        itself. `by` gives each subgroup its own effect.
        """
        options = {"on": on, "by": by, "units": units, "prob": prob}
        return _module("effects").effects(self.estimate, x, along, **options, **where)

    def plot_centiles(
        self,
        x: str,
        by: str | None = None,
        probs: Any = CENTILES,
        *,
        at: Mapping[str, Any] | None = None,
        units: str = "model",
        **where: Any,
    ) -> "Figure":
        """`centiles` over the data, with a panel for each of up to 8 values of `by`."""
        return _module("centiles").chart(self.estimate, x, by, probs, at=at, units=units, **where)

    def plot_residuals(self, *, prob: float = 0.95, **where: Any) -> "Figure":
        """The quantile residuals against normal quantiles, with a pointwise band, and against the mean."""
        return _module("panels").residuals(self.estimate, prob=prob, **where)


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")
