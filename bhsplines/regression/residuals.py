"""The fitted rows at the centre of the posterior: enough for residuals and checks, and quick at any size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhsplines.inputs import SideData
from bhsplines.inputs.design import PARTS
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.regression.draws import Estimate


@dataclass(frozen=True)
class Fitted:
    """Each row's data, with the mean and sigma at the posterior means of their terms. Arrays are (row,)."""

    y: np.ndarray
    weights: np.ndarray  # ones, for a fit without them
    mean_data: SideData
    sigma_data: SideData
    mean_parts: list[np.ndarray]  # the linear part, then each smooth
    eta_parts: list[np.ndarray]
    sigma: np.ndarray
    law: ErrorLaw  # at the posterior median

    @classmethod
    def of(cls, fit: Estimate) -> "Fitted":
        y, weights, mean, sigma, *_ = fit.design.apply(fit.data, parts=PARTS)
        assert y is not None and mean is not None and sigma is not None
        draws, weights = fit.draws, np.ones(len(y)) if weights is None else weights
        eta, law = draws.eta.averages(sigma), draws.law.map(np.median)
        return cls(
            y, weights, mean, sigma, draws.mean.averages(mean), eta, draws.to_sigma(np.sum(eta, 0)), law
        )

    @cached_property
    def residual(self) -> np.ndarray:
        """y - mean."""
        return self.y - sum(self.mean_parts)

    @cached_property
    def scale(self) -> np.ndarray:
        """The scale of each row's own error."""
        return self.sigma / np.sqrt(self.weights)

    @cached_property
    def standardised(self) -> np.ndarray:
        return self.residual / self.scale

    @cached_property
    def quantile_residual(self) -> np.ndarray:
        return self.law.normal_score(self.standardised)
