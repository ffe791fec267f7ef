"""What the `maketables` package reads of a regression, to set it beside others."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bhsplines.regression.draws import Estimate
from bhsplines.regression.hypotheses import degrees_of_freedom, p_values
from bhsplines.regression.residuals import Fitted
from bhsplines.results.marginals import intervals

STATISTICS = {"sigma": "Sigma model", "elpd": "LOO log score"}


def coefficient_table(fit: Estimate) -> pd.DataFrame:
    draws = fit.draws.mean.linear.reshape(fit.draws.count, -1).T
    # Spelt as by statsmodels and pyfixest, so that one term gets one row.
    names = [
        re.sub(r"(\[[^]]*\])|\*\*", lambda found: found[1] or " ** ", name) for name in fit.design.mean.names
    ]
    table = intervals(draws, pd.Index(names, name="Coefficient"), 0.95).set_axis(
        ["b", "se", "ci95l", "ci95u"], axis=1
    )
    table[["ci90l", "ci90u"]] = intervals(draws, table.index, 0.9)[["lower", "upper"]]
    return table.assign(t=table["b"] / table["se"], p=p_values(draws, degrees_of_freedom(fit)))


def fixed_effects(fit: Estimate) -> str | None:
    """With the random intercepts, which have no other place in a table."""
    groupings = fit.design.mean.parsed.groupings
    return "+".join(one.label + " (random)" * one.is_random for one in groupings) or None


def covariance(fit: Estimate) -> dict[str, Any]:
    structure = fit.design.structure
    ways = [":".join(way) for way in structure.ways]
    kind = "CRV" if ways else "HAC" if structure.time else "hetero" if fit.left_out else "posterior"
    return {"vcov_type": kind, "clustervar": ways or None}


def statistic(fit: Estimate, key: str) -> Any:
    """None for one that the model does not have."""
    match key:
        case "N":
            return len(fit.data)
        case "sigma":
            return fit.design.sigma.text if fit.design.sigma.columns else "constant"
        case "se_type":
            kind, ways = covariance(fit).values()
            return f"by: {'+'.join(ways)}" if ways else kind
        case "r2":
            fitted = Fitted.of(fit)
            total = fitted.y - np.average(fitted.y, weights=fitted.weights)
            return float(1 - fitted.weights @ fitted.residual**2 / (fitted.weights @ total**2))
    return None
