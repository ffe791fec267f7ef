"""Whether the chains can be trusted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bhsplines.samplers.diagnostics import diagnose

MAX_R_HAT = 1.01


@dataclass(frozen=True)
class Convergence:
    """The worst bulk ESS and R-hat within each monitored quantity."""

    names: tuple[str, ...]
    ess: np.ndarray
    r_hat: np.ndarray
    target_ess: float

    @classmethod
    def of(
        cls, quantities: Mapping[str, np.ndarray], target_ess: float, diagnose_fn: Callable = diagnose
    ) -> "Convergence":
        """Diagnose named draws, each (chain, draw) or (chain, draw, point)."""
        columns = [np.atleast_3d(draws) for draws in quantities.values()]
        ess, r_hat = diagnose_fn(np.concatenate(columns, axis=2))
        if all(np.all(column == column[:1, :1]) for column in columns):  # a lone chain that never moved
            ess = np.ones_like(ess)
        starts = np.cumsum([0] + [column.shape[2] for column in columns[:-1]])
        return cls(
            tuple(quantities),
            np.minimum.reduceat(ess, starts),
            np.maximum.reduceat(r_hat, starts),
            target_ess,
        )

    @property
    def converged(self) -> bool:
        return bool(self.ess.min() >= self.target_ess and self.r_hat.max() <= MAX_R_HAT)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"ess": self.ess, "r_hat": self.r_hat}, pd.Index(self.names, name="quantity"))

    def __str__(self) -> str:
        ess, r_hat = self.ess.min(), self.r_hat.max()
        if self.converged:
            return f"Converged: smallest ESS {ess:,.0f}, largest R-hat {r_hat:.3f}."
        faults = []
        if not ess >= self.target_ess:
            faults.append(
                f"ESS is {ess:,.0f} for {self.names[self.ess.argmin()]}, short of {self.target_ess:,.0f}"
            )
        if not r_hat <= MAX_R_HAT:
            faults.append(f"R-hat is {r_hat:.3f} for {self.names[self.r_hat.argmax()]}, above {MAX_R_HAT}")
        return f"NOT CONVERGED: {'; '.join(faults)}. Do not rely on these results."
