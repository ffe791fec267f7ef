"""The sds of random intercepts."""

from typing import NamedTuple

import numpy as np

from bhsplines.priors import HalfCauchy
from bhsplines.regression.dependent.groups import Within
from bhsplines.runtime.arrays import normalised
from bhsplines.samplers.blocks.ridge import evidence_parts

PRIOR = HalfCauchy(1.0)  # in units of least squares' residuals, which hold the effects
LOWEST, HIGHEST, POINTS = -12.0, 6.0, 49  # of log sd
NEGLIGIBLE = 12.0  # a log-probability this far under the largest


class GroupScale(NamedTuple):
    """The posterior of a factor's log sd, on an even grid."""

    grid: np.ndarray
    law: np.ndarray

    @classmethod
    def all_of(cls, within: Within, coefficients: np.ndarray, root: np.ndarray) -> list["GroupScale"]:
        """Each factor's, with the coefficients, of covariance root root', and all effects integrated out.

        A factor's effects are taken as independent given that. The slope of its evidence is then still the
        restricted likelihood's, at the sd that `within` was made under.
        """
        absorber, found = within.absorber, []
        for own in (absorber.groups.places[i] for i in absorber.groups.random):
            variance = absorber.variances[own] + np.sum((within.slopes[own] @ root) ** 2, axis=1)
            curvature = np.maximum(1 / variance - absorber.prior[own], 0)
            pull, ends = within.effects(coefficients)[own] / variance, (LOWEST, HIGHEST)
            for _ in range(3):  # each grid spans what the last found likely
                grid = np.linspace(*ends, POINTS)
                explained, occam = evidence_parts(curvature, pull, grid)
                log_law = (explained - occam) / 2 + PRIOR.log_scale_logpdf(grid)
                likely = grid[log_law > log_law.max() - NEGLIGIBLE]
                ends = likely[0] - (grid[1] - grid[0]), likely[-1] + (grid[1] - grid[0])
            found.append(cls(grid, normalised(log_law)))
        return found

    @property
    def typical(self) -> float:
        """The median, at which the effects are shrunk."""
        return float(self.quantile(0.5))

    def quantile(self, prob: np.ndarray | float) -> np.ndarray:
        step = self.grid[1] - self.grid[0]
        return np.interp(
            prob, np.append(0, self.law.cumsum()), np.append(self.grid[0] - step, self.grid) + step / 2
        )
