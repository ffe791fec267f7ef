"""Leave-one-out cross-validation.

A joint posterior is reweighted, by Pareto-smoothed importance sampling (Vehtari et al. 2017, 2024). A robust
fit's draws do not come from the law that scores them, so there each row's own part is taken out directly.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs.design import PARTS
from bhsplines.inputs.names import Rows
from bhsplines.regression.chunks import Block, Pass
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.draws import ALONE, Estimate, LeftOut
from bhsplines.regression.mixture import log_mean_exp

MIN_DRAWS = 100  # Pareto smoothing fits the largest fifth of them
# Smoothing costs far more than the rest. Past this many rows it is kept for those that can need it:
# where some importance weight is more than _EVEN times their average.
ALWAYS_SMOOTH_ROWS = 5_000
_EVEN = 2.0


@dataclass(frozen=True, repr=False, eq=False)
class Loo:
    """How well a fit predicts each row from the others.

    Attributes
    ----------
    pointwise
        For each row: `elpd`, the log predictive density of its response given the other rows; `p`, its
        share of the effective parameters; and `pareto_k`, which is NaN where no smoothing was needed
        and infinite where the other rows cannot predict this one.
    good_k
        The largest Pareto k at which a row's estimate is reliable, for this number of draws.
    dependence
        That of the rows, for which standard errors allow. With clusters, each is left out whole.
    """

    pointwise: pd.DataFrame
    good_k: float
    dependence: Dependence | None = None

    @property
    def elpd(self) -> float:
        """The sum of the rows' log predictive densities. Higher is better."""
        return float(self.pointwise["elpd"].sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return self.error_of_sum(self.pointwise["elpd"].to_numpy())

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return float(self.pointwise["p"].sum())

    @property
    def pareto_k(self) -> pd.Series:
        return self.pointwise["pareto_k"]

    @property
    def unreliable(self) -> pd.Index:
        """The rows whose Pareto k is above `good_k`."""
        return self.pointwise.index[self.pareto_k > self.good_k]

    @property
    def warning(self) -> str:
        """What to know about unreliable rows; empty if there are none."""
        high = self.pareto_k.to_numpy() > self.good_k
        if not high.any():
            return ""
        return (
            f"Pareto k is above {self.good_k:.2g} (at most {self.pareto_k.max():.2f}) in "
            f"{Rows(self.pointwise.index).describe(high)}, so the score there is probably too high. "
            "Refit without such a row and use log_predictive() for its exact score."
        )

    def error_of_sum(self, values: np.ndarray) -> float:
        """The standard error of the sum of a value for each row."""
        count = len(values)
        if self.dependence is None:
            return math.sqrt(count) * float(values.std(ddof=1))
        scores = self.dependence.scores(np.full((count, 1), count**-0.5), lambda _: values - values.mean())
        return math.sqrt(count * scores.variances()[0])

    def plus(self, values: np.ndarray) -> "Loo":
        """With these added to the rows' scores, as by a change of units."""
        return replace(self, pointwise=self.pointwise.assign(elpd=self.pointwise["elpd"] + values))

    def warn(self, prefix: str = "") -> None:
        """Issue `warning`, if there is one, at the caller of the public function."""
        if self.warning:
            warn(prefix + self.warning, DataWarning)

    def __repr__(self) -> str:
        rows, part = len(self.pointwise), "cluster" if self.dependence and self.dependence.ways else "one"
        return (
            f"Leave-{part}-out log score {self.elpd:,.1f} (se {self.se:,.1f}) on {rows:,} rows, "
            f"{self.elpd / rows:.4f} a row; {self.p:.1f} effective parameters.\n"
            + (self.warning or f"No Pareto k is above {self.good_k:.2g}.")
        )


def leave_one_out(fit: Estimate, ess: float) -> Loo:
    """Score every fitted row, a chunk at a time. `ess` is typical of the draws."""
    count = fit.draws.count
    if count < MIN_DRAWS:
        raise InputError(f"loo() needs at least {MIN_DRAWS} draws, and the fit has {count}. Raise `draws`.")
    score = _reweighted(fit, min(1.0, ess / count)) if fit.left_out is None else _refitted(fit.left_out)
    table = pd.DataFrame(
        Pass.over(fit, None, PARTS).summarise(lambda law: score, 3), fit.data.index, ["elpd", "p", "pareto_k"]
    )
    return Loo(table, min(1 - 1 / math.log10(count), 0.7), Dependence.of(fit.design.structure, fit.data))


def _refitted(left_out: LeftOut) -> Callable[[Block], np.ndarray]:
    """Move each row's draws to where a fit without it would have them."""

    def score(block: Block) -> np.ndarray:
        rows = block.rows
        leverage = np.minimum(left_out.leverage[rows], ALONE)[:, None]
        centre, typical = block.mean.mean(1, keepdims=True), block.scale.mean(1, keepdims=True)
        shrink, odds = np.exp(-left_out.pull[rows, None]), leverage / (1 - leverage)
        spread = block.mean - centre
        sd = np.sqrt(np.mean(spread**2, axis=1, keepdims=True))
        # The sandwich holds the row's own squared residual, so the model's variance stands in for it.
        stretch = np.divide(
            typical * shrink * np.sqrt(odds), sd, np.ones_like(sd), where=(sd > 0) & (odds > 1e-9)
        )
        mean = centre - odds * (block.y[:, None] - centre) + stretch * spread
        if left_out.shift is not None and left_out.sd is not None:
            mean = centre - left_out.shift[rows, None] + spread * (left_out.sd[rows, None] / (sd + 1e-300))
        held_out = block._replace(mean=mean, sigma=block.sigma * shrink)
        elpd = log_mean_exp(held_out.log_likelihood()) - left_out.optimism[rows]
        k = np.where(leverage[:, 0] < ALONE, np.nan, np.inf)
        return np.column_stack([elpd, log_mean_exp(block.log_likelihood()) - elpd, k])

    return score


def _reweighted(fit: Estimate, efficiency: float) -> Callable[[Block], np.ndarray]:
    from arviz_stats.base import array_stats

    count = fit.draws.count
    threshold = -np.inf if len(fit.data) <= ALWAYS_SMOOTH_ROWS else math.log(_EVEN)

    def score(block: Block) -> np.ndarray:
        values = block.log_likelihood()
        elpd, k = -log_mean_exp(-values), np.full(len(values), np.nan)
        for row in np.flatnonzero(elpd - values.min(1) > threshold) if block.has_real_draws else ():
            try:
                with np.errstate(all="ignore"):
                    log_weights, k[row] = array_stats.psislw(values[row], r_eff=efficiency)
            except ValueError:  # ArviZ refuses a tail of equal values, which stuck chains leave
                k[row] = np.inf
                continue
            if np.isfinite(k[row]) and np.isfinite(log_weights).all():
                elpd[row] = log_mean_exp((log_weights + values[row])[None])[0] + math.log(count)
            else:
                k[row] = np.inf
        return np.column_stack([elpd, log_mean_exp(values) - elpd, k])

    return score


def ranking(scores: Mapping[str, Loo]) -> pd.DataFrame:
    """The table of `compare`, for scores of the same rows."""
    order = sorted(scores, key=lambda name: -scores[name].elpd)
    best = scores[order[0]].pointwise["elpd"].to_numpy()

    def row(score: Loo) -> dict[str, float]:
        gaps = score.pointwise["elpd"].to_numpy() - best
        return {
            "elpd": score.elpd,
            "se": score.se,
            "difference": gaps.sum(),
            "difference_se": score.error_of_sum(gaps),
            "p": score.p,
            "high_k": len(score.unreliable),
        }

    return pd.DataFrame([row(scores[name]) for name in order], pd.Index(order, name="fit"))
