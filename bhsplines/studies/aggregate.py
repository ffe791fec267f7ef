"""From the scores of replicates to a study's tables and plot.

`scores` has a row for each replicate: the columns `axes`, which tell the scenarios apart and begin with
"truth", then "n", "prior" and "replicate", and then the scores.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bhsplines.studies.baselines import least_squares_hc3

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Scores that shrink with n, each with the power of a distance that it is.
ERROR_POWERS = {"hellinger": 1, "posterior_hellinger": 1, "kl": 2, "sigma_kl": 2, "l2": 1, "posterior_l2": 1}
STUDY_COLUMNS = ("n", "prior", "score", "mean", "se", "ratio", "ratio_se", "replicates")
RATE_COLUMNS = ("prior", "score", "slope", "se", "minimax")
MOST_PANELS = 36  # twelve rows of three


def averages(scores: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """Each score's mean and standard error in each cell; errors also as paired ratios to the first prior's.

    A coefficient's `error[name]` gives `bias[name]` and `rmse[name]`.
    """
    rows = []
    for key, cell in scores.groupby([*axes, "n"], sort=False):
        by_prior = {prior: _measures(part) for prior, part in cell.groupby("prior", sort=False)}
        first = by_prior.get(scores["prior"].iloc[0], {})
        for prior, measures in by_prior.items():
            for name, values in measures.items():
                mean, ratio = (values.mean(), values.sem()), (math.nan, math.nan)
                squared = name.startswith("rmse[")
                if (squared or name in ERROR_POWERS) and name in first:
                    ratio = _paired_ratio(values, first[name])
                if squared:
                    mean, ratio = _root(*mean), _root(*ratio)
                rows.append((*key, prior, name, *mean, *ratio, len(values)))
    return pd.DataFrame(rows, columns=[*axes, *STUDY_COLUMNS])


def rates(scores: pd.DataFrame, axes: Sequence[str], rate_of: Callable[[str], float]) -> pd.DataFrame:
    """The least-squares slope of each replicate's log error on log n, beside the truth's minimax rate.

    The standard error is HC3's, since the replicates' spread changes with n.
    """
    rows = []
    for key, part in scores.groupby([*axes, "prior"], sort=False):
        for name in (name for name in ERROR_POWERS if name in part):
            n, error = np.log(part.loc[part[name] > 0, ["n", name]].to_numpy(float)).T
            if (counts := np.unique(n, return_counts=True)[1]).size > 1:
                with np.errstate(divide="ignore", invalid="ignore"):
                    estimate, se = least_squares_hc3(np.column_stack([np.ones_like(n), n]), error)
                known = counts.size > 2 or counts.min() > 1  # or the line passes through a lone point
                minimax = ERROR_POWERS[name] * rate_of(key[0])
                rows.append((*key, name, estimate[1], se[1] if known else math.nan, minimax))
    return pd.DataFrame(rows, columns=[*axes, *RATE_COLUMNS])


def plot(study: pd.DataFrame, axes: Sequence[str], score: str) -> "Figure":
    """One score of `averages` against n, with two standard errors: a panel per scenario, a line per prior."""
    from matplotlib.figure import Figure

    from bhsplines.results import style

    study = study[study["score"] == score]
    priors, varied = (
        list(study["prior"].unique()),
        [a for a in axes if a == "truth" or study[a].nunique() > 1],
    )
    cells = list(study.groupby(varied, sort=False))[:MOST_PANELS]
    figure, panels = style.panels(len(cells), figure=Figure())
    for ax, (key, cell) in zip(panels, cells, strict=True):
        for prior, line in cell.sort_values("n").groupby("prior", sort=False):
            position = priors.index(prior)
            ax.errorbar(
                line["n"] * 1.02**position,  # so that the bars do not hide each other
                line["mean"],
                2 * line["se"].fillna(0),
                marker="o",
                markersize=4,
                color=style.COLOURS[position % len(style.COLOURS)],
                label=style.inert(prior),
            )
        ax.set(xscale="log", yscale="log" if score in ERROR_POWERS or score.startswith("rmse") else "linear")
        ax.set_xticks(sizes := cell["n"].unique(), [f"{n:,}" for n in sizes])
        ax.tick_params("x", which="minor", bottom=False, labelbottom=False)
        ax.tick_params("y", which="minor", labelsize="small")
        style.label(ax, "n", score, ", ".join(map(str, key)))
    style.legend(panels[0])
    return figure


def _measures(part: pd.DataFrame) -> dict[str, pd.Series]:
    """What is averaged, by replicate; for a root mean squared error, the squares."""
    measures: dict[str, pd.Series] = {}
    for name, values in part.loc[:, "replicate":].set_index("replicate").items():
        values = values.dropna().astype(float)
        if name.startswith("error["):
            measures |= {name.replace("error", "bias"): values, name.replace("error", "rmse"): values**2}
        else:
            measures[name] = values
    return {name: values for name, values in measures.items() if len(values)}


def _paired_ratio(values: pd.Series, reference: pd.Series) -> tuple[float, float]:
    """The ratio of two means over the replicates that both have, and its error by the delta method."""
    values, reference = values.align(reference, join="inner")
    if not reference.mean() > 0:
        return math.nan, math.nan
    ratio = values.mean() / reference.mean()
    return ratio, (values - ratio * reference).sem() / reference.mean()


def _root(mean: float, se: float) -> tuple[float, float]:
    return math.sqrt(mean), se / (2 * math.sqrt(mean)) if mean else math.nan
