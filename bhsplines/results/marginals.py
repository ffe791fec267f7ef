"""The rows of a summary table, as arrays."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bhsplines import checks
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.samplers.diagnostics import diagnose

COLUMNS = ("mean", "sd", "lower", "upper", "ess", "r_hat")


class Marginals(NamedTuple):
    """Each parameter's law, from which a summary with any probability can be read."""

    ordered: Array  # (..., parameter, draw)
    fixed: Array  # (..., parameter, 4): the columns that do not depend on the probability

    @classmethod
    def of(cls, draws: Array, ess: Array, r_hat: Array) -> "Marginals":
        """From (..., parameter, draw). The diagnostics may go on to other quantities."""
        xp, own = namespace(draws), slice(draws.shape[-2])
        columns = draws.mean(-1), draws.std(-1, ddof=1), ess[..., own], r_hat[..., own]
        return cls(xp.sort(draws, axis=-1), xp.stack(columns, axis=-1))

    @classmethod
    def of_chains(cls, draws: np.ndarray) -> "Marginals":
        """From (chain, draw, parameter)."""
        return cls.of(draws.reshape(draws.shape[0] * draws.shape[1], draws.shape[2]).T, *diagnose(draws))

    def table(self, prob: float) -> np.ndarray:
        """(..., parameter, column), for `COLUMNS`."""
        checks.number("prob", prob, 0, 1)
        last = self.ordered.shape[-1] - 1
        below, share = divmod(last * (1 - prob) / 2, 1.0)
        at = int(below)
        outer, inner = self.ordered[..., [at, last - at]], self.ordered[..., [at + 1, last - at - 1]]
        limits = outer + share * (inner - outer)
        return np.concatenate([self.fixed[..., :2], limits, self.fixed[..., 2:]], axis=-1)


def intervals(draws: np.ndarray, index: pd.Index, prob: float) -> pd.DataFrame:
    """The mean, sd and central interval of each row of (quantity, draw)."""
    unknown = np.full(len(draws), np.nan)
    return pd.DataFrame(Marginals.of(draws, unknown, unknown).table(prob)[:, :4], index, list(COLUMNS[:4]))
