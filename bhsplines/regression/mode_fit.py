"""The result of `posterior_mode`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bhsplines.inputs import Design, ReadOptions, SideData
from bhsplines.regression.draws import RegressionDraws


@dataclass(frozen=True, repr=False, eq=False)
class RegressionMode:
    """A point estimate: the posterior mode at the most probable levels and scales."""

    design: Design
    estimate: RegressionDraws  # one chain of one draw
    notes: tuple[str, ...]

    @property
    def beta(self) -> pd.Series:
        """The mean's linear coefficients."""
        return pd.Series(
            self.estimate.mean.linear[0, 0], pd.Index(self.design.mean.names, name="coefficient"), name="mode"
        )

    @property
    def level(self) -> pd.Series:
        """The most probable level of each smooth term."""
        curves = self.estimate.eta.curves + self.estimate.mean.curves
        return pd.Series({curve.label: curve.level[0, 0] for curve in curves}, name="level", dtype=int)

    def summary(self) -> pd.DataFrame:
        """`beta` as a table."""
        return self.beta.to_frame()

    def mean(self, new: Any, *, read: ReadOptions | None = None) -> np.ndarray:
        """The mean at the rows of `new`: (row,)."""
        return self.estimate.mean(self._side(new, "mean", read))[0, 0]

    def sigma(self, new: Any, *, read: ReadOptions | None = None) -> np.ndarray:
        """sigma at the rows of `new`, in the units of y: (row,)."""
        return self.estimate.sigma(self._side(new, "sigma", read))[0, 0]

    def _side(self, new: Any, side: str, read: ReadOptions | None) -> SideData:
        return getattr(self.design.apply(new, parts=(side,), read=read), side)

    def __repr__(self) -> str:
        levels = [f"Level of {label}: {level}" for label, level in self.level.items()]
        notes = [f"Note: {note}" for note in self.notes]
        title = f"Posterior mode of {self.design.formula}, sigma ~ {self.design.sigma.text}"
        return "\n".join(
            [title, "", self.summary().rename_axis(None).to_string(), "", *levels, *notes]
        ).rstrip()
