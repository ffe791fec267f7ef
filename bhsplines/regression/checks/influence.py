"""Rows that move the coefficients, or that the model finds very unlikely."""

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from bhsplines.inputs.design import PARTS
from bhsplines.regression.chunks import Block, Pass
from bhsplines.regression.draws import Estimate
from bhsplines.regression.residuals import Fitted

LARGE_SHIFT = 1.0  # in posterior sds
ALONE = 0.99  # the leverage above which the mean passes through a row, whatever its response
_FAR = 20
_CANDIDATES = 30  # by each of four measures
_MAX_DRAWS = 10_000


def influential_rows(fit: Estimate, fitted: Fitted, leverage: np.ndarray) -> pd.DataFrame:
    """The rows whose removal shifts a coefficient by `LARGE_SHIFT`, or that are outliers at 1% for all rows.

    The shift comes from reweighting the draws, which understates shifts beyond about two sds. It misses
    a row that the fit bends to, so those of leverage above `ALONE` and those that are `far` are added.
    """
    residual, spare = fitted.quantile_residual, np.maximum(1 - leverage, 1e-3)
    distance = np.abs(fitted.residual) * np.sqrt(fitted.weights)
    far = distance > _FAR * np.quantile(distance, 1 - max(0.01, min(4 / len(distance), 0.2)))
    measures = (np.abs(residual), leverage, residual**2 * leverage / spare**2, distance)
    count = min(_CANDIDATES, len(residual))
    rows = np.unique([np.argpartition(-measure, count - 1)[:count] for measure in measures])

    draws = fit.draws.thinned(_MAX_DRAWS)
    candidates = Pass(fit.design, draws, fit.data.iloc[rows], PARTS)
    weights = softmax(-candidates.map(Block.log_likelihood, draws.count), axis=1)
    weights = np.minimum(weights, draws.count**-0.5)  # truncated importance sampling (Ionides, 2008)
    beta = draws.mean.linear[0]
    spread = np.where(beta.std(0) > 0, beta.std(0), np.inf)
    shifts = np.abs(weights @ (beta - beta.mean(0))) / weights.sum(1, keepdims=True) / spread
    shifts = np.column_stack([shifts, np.zeros(len(rows))])  # for a mean without linear terms
    table = pd.DataFrame(
        {
            "residual": residual[rows],
            "leverage": leverage[rows],
            "shift": shifts.max(1),
            "coefficient": np.array([*fit.design.mean.names, ""])[shifts.argmax(1)],
            "outlier": np.abs(residual[rows]) > -ndtri(0.005 / len(residual)),
            "far": far[rows],
        },
        fit.data.index[rows],
    )
    flagged = (table["shift"] > LARGE_SHIFT) | (table["leverage"] > ALONE) | table["outlier"] | table["far"]
    return table[flagged.to_numpy()].sort_values("shift", ascending=False)
