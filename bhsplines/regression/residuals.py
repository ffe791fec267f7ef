"""The fitted rows at the centre of the posterior: enough for residuals and checks, and quick at any size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bhsplines.inputs import Arrays, Design, SideData
from bhsplines.inputs.design import PARTS
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.likelihoods.shaped_law import ShapedLaw
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.dependent.groups import Groups
from bhsplines.regression.draws import Estimate


@dataclass(frozen=True)
class Fitted:
    """Each row's data, with the mean and sigma at the posterior means of their terms. Arrays are (row,)."""

    y: np.ndarray
    weights: np.ndarray  # ones, for a fit without them
    mean_data: SideData
    sigma_data: SideData
    mean_parts: list[np.ndarray]  # the linear part, each smooth, then each factor
    eta_parts: list[np.ndarray]
    sigma: np.ndarray
    law: ErrorLaw  # at the posterior median
    is_robust: bool
    is_wild: np.ndarray  # which rows the fit set aside
    design: Design
    frame: pd.DataFrame

    @classmethod
    def of(cls, fit: Estimate, arrays: Arrays | None = None) -> "Fitted":
        """`arrays` are those of the fit's rows, if they are at hand."""
        y, weights, mean, sigma, *_, shape = arrays or fit.design.apply(fit.data, parts=PARTS)
        assert y is not None and mean is not None and sigma is not None
        draws, weights = fit.draws, np.ones(len(y)) if weights is None else weights
        eta = draws.eta.averages(sigma)
        law = draws.shape.at(shape) if draws.shape and shape else draws.law.map(np.median)
        is_wild = np.zeros(len(y), bool) if fit.left_out is None else fit.left_out.is_wild
        parts, fitted_sigma = draws.mean.averages(mean), draws.to_sigma(np.sum(eta, 0))
        return cls(
            y,
            weights,
            mean,
            sigma,
            parts,
            eta,
            fitted_sigma,
            law,
            fit.left_out is not None,
            is_wild,
            fit.design,
            fit.data,
        )

    @cached_property
    def mean(self) -> np.ndarray:
        return np.sum(self.mean_parts, axis=0)

    @cached_property
    def groups(self) -> Groups | None:
        return Groups.of(self.design.mean, self.mean_data)

    @cached_property
    def dependence(self) -> Dependence | None:
        return Dependence.of(self.design.structure, self.frame, self.groups)

    @cached_property
    def is_binary(self) -> bool:
        """Whether the response has two values, so that its variance and tails follow from its mean."""
        return bool(np.all((self.y == self.y.min()) | (self.y == self.y.max())))

    @cached_property
    def residual(self) -> np.ndarray:
        """y - mean."""
        return self.y - self.mean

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

    @property
    def normal_residual(self) -> np.ndarray:
        """Standard normal under the law that was assumed; for a robust fit, before any law is learnt."""
        return self.standardised if self.is_robust else self.quantile_residual


def moved(fit: Estimate, rows: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    """The responses of `rows` at the same centiles, had their covariates been those of `held`."""
    here, there = (Fitted.of(fit._replace(data=frame, left_out=None)) for frame in (rows, held))
    z = here.standardised
    if isinstance(here.law, ShapedLaw) and isinstance(there.law, ShapedLaw):
        z = there.law.from_base(here.law.to_base(z))
    return there.mean + z * there.scale
