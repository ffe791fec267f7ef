"""A regression ready for the sampler: its model, its data, and the way back to the data's units."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from bhsplines.bases.design_matrix import DesignMatrix
from bhsplines.errors import InputError
from bhsplines.inputs import Arrays, Design, ReadOptions
from bhsplines.likelihoods import Points, Regression
from bhsplines.likelihoods.laws import JOINT_LAWS
from bhsplines.likelihoods.regression import Linear
from bhsplines.priors import AdaptiveSpline, Exp, LinearPrior, LogSpline, NoiseSummary, Prior
from bhsplines.regression.caps import grow_all
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.dependent.groups import Groups
from bhsplines.regression.draws import RegressionDraws
from bhsplines.regression.options import Options
from bhsplines.regression.smooths import SmoothTerm, all_terms
from bhsplines.regression.standardise import INTERCEPT_SD, Starts, Units, absorbed, peak_sigma
from bhsplines.regression.ties import Ties
from bhsplines.results.curve import Predictor
from bhsplines.samplers.whitened import Draw

SET_ASIDE = 1e-60  # the factor on a wild row's weight


@dataclass(frozen=True)
class Problem:
    """Everything about a regression that is settled before sampling."""

    design: Design
    units: Units
    rows: Points  # features are still the covariates on [0, 1]
    mean_matrix: DesignMatrix  # the rows' `mean_linear`, with a large factor kept sparse
    starts: Starts
    smooths: tuple[SmoothTerm, ...]  # the mean's, then sigma's
    linear_prior: LinearPrior
    noise: NoiseSummary
    errors: str  # the law of the likelihood
    mean_terms: int
    ties: Ties
    set_aside: np.ndarray | None = None  # rows that are known to be wild
    finds_wild_rows: bool = True
    groups: Groups | None = None  # of the absorbed and random effects
    dependence: Dependence | None = None
    mean_log_scale: tuple[float, ...] = ()  # where the joint pilot starts the mean's terms, if that is known

    @classmethod
    def learn(
        cls, formula: str, data: Any, options: Options, read: ReadOptions | None
    ) -> tuple["Problem", Arrays]:
        """Read the data and settle the model."""
        design, arrays = options.learn(formula, data, read)
        return cls.build(design, arrays, options), arrays

    @classmethod
    def build(
        cls, design: Design, arrays: Arrays, options: Options, set_aside: np.ndarray | None = None
    ) -> "Problem":
        """The rows that are `set_aside` have no say in the units, or in what counts as a tie."""
        arrays = arrays.less_offset()
        assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
        of_mean, of_sigma, shrunk = all_terms(
            design, arrays, options.prior, options.mean_prior, options.bounds
        )
        usual = (
            arrays
            if set_aside is None
            else arrays._replace(
                weights=np.where(set_aside, SET_ASIDE, 1.0)
                * (1.0 if arrays.weights is None else arrays.weights)
            )
        )
        groups = Groups.of(design.mean, arrays.mean)
        if groups is not None and options.assumed_errors != "robust":
            raise InputError(
                'Effects after | need errors="robust". For a joint posterior, write them as C().'
            )
        fixed = groups and groups.fixed()
        usual = usual if fixed is None else absorbed(design.mean, usual, fixed)
        assert usual.y is not None and usual.mean is not None
        units, mean_matrix = Units.learn(
            design, usual, all(smooth.prior.has_intercept for smooth in of_sigma)
        )
        of_mean = tuple(dataclasses.replace(s, prior=s.prior.in_units(units.residual_sd)) for s in of_mean)
        smooths = (*of_mean, *of_sigma, *shrunk)
        n, columns = len(arrays.y), usual.mean.linear.T
        y = (usual.y - units.origin @ columns) / units.residual_sd
        weight = (np.ones(n) if arrays.weights is None else arrays.weights) / units.mean_weight
        rows = Points(
            y=y[None],
            weight=weight[None],
            mean_linear=mean_matrix.to_dense().T[:, None],
            reach=None,
            count=np.ones(n),
            sigma_linear=units.to_gamma.T @ arrays.sigma.linear.T,
            features=tuple(smooth.x for smooth in smooths),
            by=tuple(smooth.by for smooth in smooths),
        )
        ties = Ties.of(arrays.y, units.residual_sd, set_aside)
        noise = NoiseSummary(
            unit=units.sigma,
            floor=float(ties.floor),
            peak=lambda: peak_sigma(weight * y**2, [x for smooth in of_sigma for x in smooth.x]),
        )
        _check_one_link(design, of_sigma, noise)
        errors = options.errors if options.errors in JOINT_LAWS else "normal"
        linear_prior = units.linear_prior(options.beta_prior, n, JOINT_LAWS[errors].prior)
        return cls(
            design,
            units,
            rows,
            mean_matrix,
            Starts.of(rows, mean_matrix, design.mean, arrays.mean.linear),
            smooths,
            linear_prior,
            noise,
            errors,
            len(of_mean),
            ties,
            set_aside,
            options.wild == "drop",
            groups,
            Dependence.of(design.structure, arrays.frame, groups),
        )

    @property
    def sigma_prior(self) -> Prior:
        """The prior that sets sigma's link."""
        own = [smooth.prior for smooth in self.smooths[self.mean_terms :] if not smooth.columns]
        return own[-1] if own else AdaptiveSpline()

    @property
    def size(self) -> int:
        """The padded number of parameters."""
        return len(self.linear_prior.target) + sum(term.size for term in self.model.terms)

    @property
    def is_log_linear(self) -> bool:
        """Whether log sigma is linear in normal parameters of a learnt scale."""
        return isinstance(self.model.link, Exp) and all(term.scale is not None for term in self.model.terms)

    def mean_alone(self) -> "Problem":
        """The mean's parameters and terms, without sigma's."""
        own, prior, rows = slice(self.mean_terms), self.linear_prior, self.rows
        p = len(rows.mean_linear)
        return dataclasses.replace(
            self,
            units=dataclasses.replace(self.units, to_gamma=self.units.to_gamma[:, :0]),
            rows=rows._replace(
                sigma_linear=rows.sigma_linear[:0], features=rows.features[own], by=rows.by[own]
            ),
            smooths=self.smooths[own],
            linear_prior=LinearPrior(prior.root[:p, :p], prior.target[:p], prior.box),
        )

    def sigma_alone(self) -> "Problem":
        """Sigma's parameters and terms, for responses that are residuals and already hold the blur."""
        own, prior, rows = slice(self.mean_terms, None), self.linear_prior, self.rows
        p, units, noise = len(rows.mean_linear), self.units, self.noise
        linear = slice(p, p + len(rows.sigma_linear))  # without the law's parameter
        return dataclasses.replace(
            self,
            units=dataclasses.replace(units, origin=units.origin[:0], matrix=units.matrix[:0, :0]),
            rows=rows._replace(
                mean_linear=rows.mean_linear[:0], features=rows.features[own], by=rows.by[own]
            ),
            mean_matrix=DesignMatrix.of(self.mean_matrix.dense[:, :0]),
            starts=self.starts._replace(means=[np.zeros(0)]),
            smooths=self.smooths[own],
            linear_prior=LinearPrior(prior.root[linear, linear], prior.target[linear]),
            errors="normal",
            noise=noise._replace(floor=0.0) if isinstance(self.sigma_prior.sigma_link(noise), Exp) else noise,
            mean_terms=0,
        )

    def with_default_prior(self) -> "Problem":
        """Sigma's block with an intercept, and with the default prior on every smooth term."""
        rows, default = self.rows, AdaptiveSpline()
        smooths = tuple(s if s.columns else dataclasses.replace(s, prior=default) for s in self.smooths)
        if self.sigma_prior.has_intercept:
            return dataclasses.replace(self, smooths=smooths)
        root = block_diag(1 / INTERCEPT_SD, self.linear_prior.root)
        rows = rows._replace(sigma_linear=np.vstack([np.ones(len(rows.count)), rows.sigma_linear]))
        return dataclasses.replace(
            self, rows=rows, smooths=smooths, linear_prior=LinearPrior(root, np.zeros(len(root)))
        )

    @cached_property
    def model(self) -> Regression:
        terms = tuple(smooth.term for smooth in self.smooths)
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
        gamma = linear.sigma @ units.to_gamma.T
        for i, (spec, term) in enumerate(zip(self.smooths, self.model.terms, strict=True)):
            coefficients = smooth[i] * units.residual_sd if i < self.mean_terms else smooth[i]
            if spec.columns:  # each category's effect, as contrasts with the first
                effects = coefficients - coefficients[..., :1]
                gamma[..., 0] += coefficients[..., 0]
                gamma[..., list(spec.columns)] = effects[..., 1:]
            else:
                curves.append(spec.curve(term, level[..., i], draw.log_scale[..., i], coefficients))
        beta = units.origin + linear.mean @ units.matrix.T
        if (box := self.linear_prior.box) is not None:
            beta = beta.clip(box.lower, box.upper)  # against rounding
        return RegressionDraws(
            mean=Predictor(beta, tuple(curves[: self.mean_terms])),
            eta=Predictor(gamma, tuple(curves[self.mean_terms :])),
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


def _check_one_link(design: Design, smooths: Sequence[SmoothTerm], noise: NoiseSummary) -> None:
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
