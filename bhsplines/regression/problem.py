"""A regression ready for the sampler: its model, its data, and the way back to the data's units."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs import Arrays, Design, ReadOptions
from bhsplines.likelihoods import Points, Regression
from bhsplines.likelihoods.laws import JOINT_LAWS
from bhsplines.likelihoods.regression import Linear
from bhsplines.priors import AdaptiveSpline, LinearPrior, LogSpline, NoiseSummary, Prior
from bhsplines.regression.caps import grow_all
from bhsplines.regression.draws import RegressionDraws
from bhsplines.regression.options import Options
from bhsplines.regression.smooths import SmoothTerm, check_bounds, smooth_terms
from bhsplines.regression.standardise import Units, peak_sigma, resolution_floor
from bhsplines.results.curve import Predictor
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
    errors: str

    @classmethod
    def learn(
        cls, formula: str, data: Any, options: Options, read: ReadOptions | None
    ) -> tuple["Problem", Arrays]:
        """Read the data and settle the model."""
        design, arrays = Design.learn(
            formula, data, sigma=options.sigma, weights=options.weights, missing=options.missing, read=read
        )
        return cls.build(design, arrays, options), arrays

    @classmethod
    def build(cls, design: Design, arrays: Arrays, options: Options) -> "Problem":
        assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
        bounds = options.bounds or {}
        check_bounds(bounds, design.mean, design.sigma)
        of_mean = smooth_terms(design.mean, arrays.mean, options.mean_prior, bounds, of_mean=True)
        of_sigma = smooth_terms(design.sigma, arrays.sigma, options.prior, bounds, of_mean=False)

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
        linear_prior = units.linear_prior(options.beta_prior, n, JOINT_LAWS[options.errors].prior)
        return cls(design, units, rows, smooths, linear_prior, noise, options.errors)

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
        return Regression(terms, self.linear_prior, link, self.mean_terms, self.errors)

    def with_features(self, points: Points) -> Points:
        """Replace the covariates of `points` by what each term's basis wants of them."""
        pairs = zip(self.model.terms, points.features, strict=True)
        return points._replace(features=tuple(term.basis.features(x.T) for term, x in pairs))

    def in_data_units(self, draw: Draw) -> RegressionDraws:
        """Convert the sampler's (chain, draw, ...) output."""
        units, (linear, smooth, level), curves = self.units, draw.coefficients, []
        linear = Linear.of(linear, self.rows)
        for i, (spec, term) in enumerate(zip(self.smooths, self.model.terms, strict=True)):
            coefficients = smooth[i] * units.residual_sd if i < self.mean_terms else smooth[i]
            curves.append(spec.curve(term, level[..., i], draw.log_scale[..., i], coefficients))
        beta = units.origin + linear.mean @ units.matrix.T
        if (box := self.linear_prior.box) is not None:
            beta = beta.clip(box.lower, box.upper)  # against rounding
        return RegressionDraws(
            mean=Predictor(beta, tuple(curves[: self.mean_terms])),
            eta=Predictor(linear.sigma @ units.to_gamma.T, tuple(curves[self.mean_terms :])),
            link=self.model.link,
            unit=units.sigma,
            law=self.model.law.at(linear.law_parameter),
        )

    def grown(self, probabilities: Sequence[np.ndarray]) -> "Problem":
        """The problem with higher default caps where these laws of the levels press on them; else itself."""
        smooths = grow_all(self.smooths, self.model.terms, probabilities)
        return self if smooths is None else dataclasses.replace(self, smooths=smooths)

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
