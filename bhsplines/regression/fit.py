"""The result of `regress`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.inputs import Design, ReadOptions
from bhsplines.inputs.groupings import groups_of
from bhsplines.inputs.names import listing
from bhsplines.regression import prediction, report, tables
from bhsplines.regression.centiles import CENTILES, centiles
from bhsplines.regression.checks import Check
from bhsplines.regression.draws import Estimate, LeftOut, RegressionDraws
from bhsplines.regression.effects import effect_draws
from bhsplines.regression.hypotheses import coefficients, degrees_of_freedom, judge, of_whole_terms
from bhsplines.regression.loo import Loo, leave_one_out
from bhsplines.regression.original import log_jacobian, transform_for
from bhsplines.regression.plots import RegressionPlots
from bhsplines.results.curve import Curve
from bhsplines.results.fit import Fit
from bhsplines.results.marginals import COLUMNS, Marginals, intervals
from bhsplines.results.storage import Observed


@dataclass(frozen=True, repr=False, eq=False)
class RegressionFit(RegressionPlots, Fit):
    """The posterior of a heteroskedastic regression. `print(fit)` shows it on one screen.

    Wherever a method takes `new`, it is a DataFrame, a mapping of arrays or a path, and None means
    the fitted rows; `read` settles what a file leaves ambiguous. Beyond the fitted range smooth terms
    keep their edge value, and a `DataWarning` counts such rows. A result of more than 250 million
    values is refused. For a response such as `log(y)`, `units="original"` gives results for y itself.

    Examples
    --------
    >>> import bhsplines as bh
    >>> fit = bh.regress("foodexp ~ income", bh.datasets.engel(), sigma="s(income)")
    >>> new = {"income": [500, 1000]}
    >>> fit.predict(new)["mean"].round(-2).tolist()
    [400.0, 600.0]
    >>> fit.quantiles(new, [0.1, 0.5, 0.9]).shape, fit.simulate(new, size=5).shape
    ((2, 3), (5, 2))
    """

    design: Design
    data: pd.DataFrame  # the columns and rows that were used
    draws: RegressionDraws
    left_out: LeftOut | None = None  # only a robust fit has it

    @property
    def curves(self) -> Sequence[Curve]:
        return self.draws.curves

    @property
    def estimate(self) -> Estimate:
        """What predictions, checks and plots read."""
        return Estimate(self.design, self.data, self.draws, self.left_out)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The mean's linear coefficients: `mean, sd, lower, upper, ess, r_hat`."""
        return _table(*self.summary_rows(prob))

    def sigma_summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Sigma's linear coefficients, without its intercept, in the columns of `summary`.

        They act on log sigma under the default prior, so exp(coefficient) is a ratio of sigmas. For
        `sigma="0 + g"`, each category has its own log sigma.
        """
        return _table(*self.summary_rows(prob, of_sigma=True))

    def group_effects(self, factor: str, prob: float = 0.95) -> pd.DataFrame:
        """The absorbed or random effects of a factor, by group: `mean, sd, lower, upper`.

        The first fixed factor carries the overall level, and the others average zero.
        """
        checks.number("prob", prob, 0, 1)
        labels = [effects.label for effects in self.draws.mean.groups]
        if factor not in labels:
            known = f"those are {listing(labels)}" if labels else "its formula has no | and no (1 | group)"
            raise InputError(f"{factor!r} is not one of the fit's absorbed or random factors: {known}.")
        effects, columns = (
            self.draws.mean.groups[i := labels.index(factor)],
            self.design.mean.parsed.groupings[i].columns,
        )
        first = np.unique(groups_of(self.data, columns)[0], return_index=True)[1]
        sd, half = effects.sd(self.draws.mean.linear), ndtri((1 + prob) / 2)
        table = {
            "mean": effects.mean,
            "sd": sd,
            "lower": effects.mean - half * sd,
            "upper": effects.mean + half * sd,
        }
        return pd.DataFrame(table, self.data.iloc[first].set_index(list(columns)).index)

    def summary_rows(self, prob: float, of_sigma: bool = False) -> tuple[list[str], np.ndarray]:
        """The index and the values of either summary. What a group of a table cannot identify is missing."""
        if of_sigma and self.design.sigma.parsed.by_category:
            names, draws = coefficients(self.estimate, "sigma")
            return names, Marginals.of_chains(draws).table(prob)
        side, first = (self.design.sigma, 1) if of_sigma else (self.design.mean, 0)
        values = self.marginals(of_sigma).table(prob)
        if side.subset is not None:
            values = np.pad(values, ((first, 1), (0, 0)), constant_values=np.nan)[
                side.shared_positions[first:]
            ]
        return list(side.shared_names[first:]), values

    def marginals(self, of_sigma: bool = False) -> Marginals:
        """Of the mean's linear coefficients, or of sigma's after its intercept."""
        return Marginals.of_chains(self.draws.eta.linear[..., 1:] if of_sigma else self.draws.mean.linear)

    def mean(self, new: Any = None, *, read: ReadOptions | None = None) -> np.ndarray:
        """Draws of the mean at the rows of `new`: (chain, draw, row)."""
        return prediction.side_draws(self.estimate, "mean", new, read)

    def sigma(self, new: Any = None, *, read: ReadOptions | None = None) -> np.ndarray:
        """Draws of sigma at the rows of `new`, in the units of y: (chain, draw, row)."""
        return prediction.side_draws(self.estimate, "sigma", new, read)

    def predict(
        self, new: Any = None, prob: float = 0.95, *, units: str = "model", read: ReadOptions | None = None
    ) -> pd.DataFrame:
        """Estimates and central intervals of probability `prob`, on the index of `new`.

        Returns
        -------
        pandas.DataFrame
            `mean` is the posterior mean and `sigma` the posterior median, each with `_lower` and
            `_upper`. `lower` and `upper` bound a new observation; a weighted fit needs the weights
            column for them, and leaves them NaN without it. `attrs["outside"]` counts the rows
            beyond the fitted range. In the original units, `sigma` is the sd of y itself.
        """
        return prediction.predict(self.estimate, new, prob, units, read)

    def quantiles(
        self,
        new: Any = None,
        probs: Any = (0.03, 0.1, 0.5, 0.9, 0.97),
        *,
        units: str = "model",
        read: ReadOptions | None = None,
    ) -> pd.DataFrame:
        """Quantiles of a new observation: a column for each of `probs`."""
        return prediction.quantiles(self.estimate, new, probs, units, read)

    def centiles(
        self,
        x: str,
        by: str | None = None,
        probs: Any = CENTILES,
        *,
        at: Mapping[str, Any] | None = None,
        units: str = "model",
    ) -> pd.DataFrame:
        """`quantiles` along the column `x`, for each value of `by`, with the rest typical or as in `at`.

        They are for a new group of each random factor, unless `at` or `by` names it.
        """
        return centiles(self.estimate, x, by, probs, units, at)

    def cdf(self, new: Any = None, *, read: ReadOptions | None = None) -> np.ndarray:
        """The predictive probability of a value at or below each row's response: (row,)."""
        return prediction.cdf(self.estimate, new, read)

    def density(
        self, new: Any, y_grid: Any, *, units: str = "model", read: ReadOptions | None = None
    ) -> pd.DataFrame:
        """The predictive density of a new observation: a column for each value in `y_grid`."""
        return prediction.density(self.estimate, new, y_grid, units, read)

    def simulate(
        self,
        new: Any = None,
        size: int = 1,
        seed: int = 0,
        *,
        units: str = "model",
        read: ReadOptions | None = None,
    ) -> np.ndarray:
        """Simulated responses, (size, row). The rows of one replicate share one posterior draw."""
        return prediction.simulate(self.estimate, new, size, seed, units, read)

    def log_predictive(
        self, new: Any = None, *, units: str = "model", read: ReadOptions | None = None
    ) -> np.ndarray:
        """The log posterior-predictive density of each row's response: (row,)."""
        return prediction.log_predictive(self.estimate, new, units, read)

    def log_likelihood(self, new: Any = None, *, read: ReadOptions | None = None) -> np.ndarray:
        """The log-density of each row's response under each draw, with its weight: (chain, draw, row)."""
        return prediction.log_likelihood(self.estimate, new, read)

    def residuals(self, new: Any = None, *, read: ReadOptions | None = None) -> pd.Series:
        """Z-scores: quantile residuals at the posterior's centre, which are N(0, 1) if the model is right."""
        return prediction.residuals(self.estimate, new, read)

    def effects(
        self,
        x: str | Sequence[str] | None = None,
        on: str = "mean",
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        units: str = "model",
        *,
        between: Sequence[Any] | None = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Effects through every term that uses a column, averaged over the rows: `mean, sd, lower, upper`.

        Parameters
        ----------
        x
            A column, or several; by default all. A number has one row, its slope. A category has one for
            each contrast with its reference.
        on
            "mean", or "sigma" for effects on log sigma.
        by
            Columns whose subgroups are each averaged over. Each adds a level to the index.
        at
            Values to give some columns in every row. A list of them adds a level to the index.
        between
            Two values of `x`, for the change from the first to the second.

        Examples
        --------
        >>> import bhsplines as bh
        >>> fit = bh.regress("log(foodexp) ~ log(income)", bh.datasets.engel())
        >>> fit.effects("income", at={"income": [500, 2000]}, units="original")["mean"].round(1).tolist()
        [0.6, 0.5]
        """
        checks.number("prob", prob, 0, 1)
        draws = self.effect_draws(x, on, by, at, units, between=between)
        return intervals(draws.to_numpy(), draws.index, prob)

    def effect_draws(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        """The rows of `effects`, for the same arguments, with a column for each draw."""
        return effect_draws(self.estimate, *arguments, **options)

    def hypothesis(
        self, equations: str | Sequence[str], prob: float = 0.95, *, on: str = "mean"
    ) -> pd.DataFrame:
        """Test equations in the coefficients of `summary`, or with `on="sigma"` of `sigma_summary`.

        Returns
        -------
        pandas.DataFrame
            For each equation, the `mean, sd, lower, upper` of its left side less its right, and `p`.
            For a list, `attrs["joint_p"]` tests them together. The name of a factor or an interaction
            stands for the list that sets each of its coefficients to zero.

        Examples
        --------
        >>> import bhsplines as bh
        >>> fit = bh.regress("log(foodexp) ~ log(income)", bh.datasets.engel())
        >>> bool(fit.hypothesis("log(income) = 1")["p"].item() < 0.001)
        True
        """
        checks.one_of("on", on, ("mean", "sigma"))
        names, draws = coefficients(self.estimate, on)
        equations = of_whole_terms(equations, self.design.sides[on], names)
        return judge(
            equations, names, draws.reshape(self.draws.count, -1), degrees_of_freedom(self.estimate), prob
        )

    def check(self) -> Check:
        """Model checks: evidence that sigma varies, least squares, the errors' shape, influential rows."""
        return self._check

    def loo(self, units: str = "model") -> Loo:
        """The leave-one-out score, with no refit. `bh.compare` ranks fits by it."""
        (score := self._loo_in(units)).warn()
        return score

    def _loo_in(self, units: str) -> Loo:
        transform = transform_for(self.estimate, units)
        return self._loo.plus(log_jacobian(transform, self.data)) if transform.steps else self._loo

    @cached_property
    def _check(self) -> Check:
        return Check.of(self.estimate, self.notes)

    @cached_property
    def _loo(self) -> Loo:
        return leave_one_out(self.estimate, float(np.median(self.convergence.ess)))

    # The protocol of the `maketables` package.

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return tables.coefficient_table(self.estimate)

    @property
    def __maketables_depvar__(self) -> str:
        return self.design.response

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return tables.fixed_effects(self.estimate)

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        return tables.covariance(self.estimate)

    @property
    def __maketables_stat_labels__(self) -> dict[str, str]:
        return dict(tables.STATISTICS)

    def __maketables_stat__(self, key: str) -> Any:
        return self.loo().elpd if key == "elpd" else tables.statistic(self.estimate, key)

    def _variables(self) -> tuple[dict[str, Any], dict[str, Any]]:
        draws, curves, by_draw = self.draws, self.curves, ("chain", "draw")
        shape = draws.mean.linear.shape[:2]
        variables: dict[str, Any] = {"beta": ((*by_draw, "coefficient"), draws.mean.linear)}
        coords = {"coefficient": list(self.design.mean.names), "term": [curve.label for curve in curves]}
        axis_level = np.zeros(
            (*shape, len(curves), max((len(curve.maps) for curve in curves), default=1)), int
        )
        for i, curve in enumerate(curves):
            axis_level[:, :, i, : len(curve.maps)] = curve.axis_levels
        variables["level"] = ((*by_draw, "term"), axis_level.max(3))
        if axis_level.shape[3] > 1:
            variables["axis_level"] = ((*by_draw, "term", "axis"), axis_level)
        if any(curve.scale is not None for curve in curves):
            scales = [np.ones(shape) if curve.scale is None else curve.scale for curve in curves]
            variables["scale"] = ((*by_draw, "term"), np.stack(scales, axis=2))
        if len(self.design.sigma.names) > 1:
            variables["gamma"] = ((*by_draw, "sigma_coefficient"), draws.eta.linear[:, :, 1:])
            coords["sigma_coefficient"] = list(self.design.sigma.names[1:])
        if draws.shape and self.design.shape:
            for name, own in (("skew", draws.shape.skew), ("tails", draws.shape.tails)):
                variables[name] = ((*by_draw, "shape_coefficient"), own.linear)
            coords["shape_coefficient"] = list(self.design.shape.names)
        if random := [effects for effects in draws.mean.groups if effects.group_sd is not None]:
            variables["group_sd"] = ((*by_draw, "factor"), np.stack([one.group_sd for one in random], axis=2))  # type: ignore[misc]
            coords["factor"] = [one.label for one in random]
        variables |= {name: (by_draw, values) for name, values in draws.law.variables().items()}
        return variables, coords

    def _observed(self) -> Observed:
        y = self.design.apply(self.data, parts=("y",)).y
        return Observed(self.design.response, np.asarray(y), self.log_likelihood)

    def _report(self) -> list[str]:
        return report.paragraphs(self.estimate, self._table(), self.check())

    def _table(self) -> pd.DataFrame:
        others = self.check().coefficients["least_squares"]
        table = self.summary().assign(least_squares=others[~others.index.duplicated()])
        return table.head(report.MAX_COEFFICIENTS)

    def _other_notes(self) -> Sequence[str]:
        return [note for note in self.notes if note not in self.check().findings]


def _table(names: list[str], values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values, pd.Index(names, name="coefficient"), list(COLUMNS))
