"""A regression ready for the sampler: its model, its data, and the way back to the data's units."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.inputs import Arrays, Design
from bhsplines.likelihoods import Points, Regression
from bhsplines.models.smooths import PriorChoice, SmoothTerm, check_bounds, smooth_terms
from bhsplines.models.standardise import Units, peak_sigma, resolution_floor
from bhsplines.priors import AdaptiveSpline, LinearPrior, LogSpline, NoiseSummary, Normal, Prior, Uniform
from bhsplines.results.curve import Predictor
from bhsplines.results.regression import RegressionDraws
from bhsplines.samplers.whitened import Draw


@dataclass(frozen=True)
class Problem:
    """Everything about a regression that is settled before sampling."""

    design: Design
    units: Units
    rows: Points  # features are still the covariates on [0, 1]
    smooths: tuple[SmoothTerm, ...]  # the mean's, then sigma's
    linear_prior: LinearPrior
    noise: NoiseSummary
    student: bool

    @classmethod
    def build(
        cls,
        design: Design,
        arrays: Arrays,
        *,
        prior: PriorChoice = None,
        mean_prior: PriorChoice = None,
        beta_prior: Normal | Uniform | None = None,
        bounds: Mapping[str, Any] | None = None,
        errors: str = "normal",
    ) -> "Problem":
        assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
        checks.one_of("errors", errors, ("normal", "student"))
        bounds = {} if bounds is None else bounds
        check_bounds(bounds, design.mean, design.sigma)
        of_mean = smooth_terms(design.mean, arrays.mean, mean_prior, bounds, of_mean=True)
        of_sigma = smooth_terms(design.sigma, arrays.sigma, prior, bounds, of_mean=False)

        units = Units.learn(design, arrays, all(smooth.prior.has_intercept for smooth in of_sigma))
        of_mean = [dataclasses.replace(s, prior=s.prior.in_units(units.residual_sd)) for s in of_mean]
        smooths = (*of_mean, *of_sigma)
        n, columns = len(arrays.y), arrays.mean.linear.T
        y = (arrays.y - units.origin @ columns) / units.residual_sd
        weight = np.ones(n) if arrays.weights is None else arrays.weights / units.mean_weight
        rows = Points(
            y=y[None],
            weight=weight[None],
            mean_linear=((units.matrix.T / units.residual_sd) @ columns)[:, None],
            reach=None,
            count=np.ones(n),
            sigma_linear=units.to_gamma.T @ arrays.sigma.linear.T,
            features=tuple(smooth.x for smooth in smooths),
            by=tuple(smooth.by for smooth in smooths),
        )
        noise = NoiseSummary(
            unit=units.sigma,
            floor=resolution_floor(arrays.y, units.residual_sd),
            peak=lambda: peak_sigma(weight * y**2, [x for smooth in of_sigma for x in smooth.x]),
        )
        _check_one_link(design, of_sigma, noise)
        student = errors == "student"
        return cls(design, units, rows, smooths, units.linear_prior(beta_prior, n, student), noise, student)

    @property
    def mean_terms(self) -> int:
        return len(self.design.mean.smooths)

    @property
    def sigma_prior(self) -> Prior:
        """The prior that sets sigma's link."""
        return self.smooths[-1].prior if self.design.sigma.smooths else AdaptiveSpline()

    @cached_property
    def model(self) -> Regression:
        terms = tuple(smooth.term() for smooth in self.smooths)
        link = self.sigma_prior.sigma_link(self.noise)
        return Regression(terms, self.linear_prior, link, self.mean_terms, self.student)

    def with_features(self, points: Points) -> Points:
        """Replace the covariates of `points` by what each term's basis wants of them."""
        pairs = zip(self.model.terms, points.features, strict=True)
        return points._replace(features=tuple(term.basis.features(x.T) for term, x in pairs))

    def in_data_units(self, draw: Draw) -> RegressionDraws:
        """Convert the sampler's (chain, draw, ...) output."""
        units, (linear, smooth, level), curves = self.units, draw.coefficients, []
        p, q = len(units.origin), units.to_gamma.shape[1]
        for i, (spec, term) in enumerate(zip(self.smooths, self.model.terms, strict=True)):
            coefficients = smooth[i] * units.residual_sd if i < self.mean_terms else smooth[i]
            curves.append(spec.curve(term, level[..., i], draw.log_scale[..., i], coefficients))
        beta = units.origin + linear[..., :p] @ units.matrix.T
        if (box := self.linear_prior.box) is not None:
            beta = beta.clip(box.lower, box.upper)  # against rounding
        return RegressionDraws(
            mean=Predictor(beta, tuple(curves[: self.mean_terms])),
            eta=Predictor(linear[..., p : p + q] @ units.to_gamma.T, tuple(curves[self.mean_terms :])),
            link=self.model.link,
            unit=units.sigma,
            df=np.exp(linear[..., -1]) if self.student else None,
        )

    def grown(self, probabilities: Sequence[np.ndarray]) -> "Problem":
        """The problem with higher default caps where these laws of the levels press on them; else itself."""
        laws = zip(self.smooths, self.model.terms, probabilities, strict=True)
        smooths = tuple(smooth.grown(term.axis_levels, law) for smooth, term, law in laws)
        return (
            self
            if all(map(operator.is_, smooths, self.smooths))
            else dataclasses.replace(self, smooths=smooths)
        )

    def with_more_headroom(self) -> "Problem":
        """The same problem with a default upper bound on sigma doubled."""
        peak = 2 * self.noise.peak()
        return dataclasses.replace(self, noise=self.noise._replace(peak=lambda: peak))


def _check_one_link(design: Design, smooths: list[SmoothTerm], noise: NoiseSummary) -> None:
    if len({(smooth.prior.sigma_link(noise), smooth.prior.has_intercept) for smooth in smooths}) > 1:
        raise InputError(
            "The priors of sigma's terms are summed under one link, so they must share it and its bounds."
        )
    if smooths and isinstance(prior := smooths[0].prior, LogSpline) and prior.average is not None:
        columns = [name for smooth in design.sigma.smooths for name in smooth.columns]
        has_by = any(smooth.by is not None for smooth in smooths)
        if has_by or len(design.sigma.names) > 1 or len(set(columns)) < len(columns):
            raise InputError(
                f"LogSpline(average=...) can pin the average of smooths of different covariates only, "
                f"not of {design.sigma.text!r}. Leave `average` out to learn it."
            )
