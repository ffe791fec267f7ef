"""The draws of a regression, and the record of them that predictions, checks and plots read."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bhsplines.inputs import Design, SideData
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.likelihoods.shaped_law import ShapedLaw
from bhsplines.priors import Link
from bhsplines.results.curve import Curve, Predictor, take_draws
from bhsplines.runtime.arrays import spaced

ALONE = 0.99  # the leverage above which the mean passes through a row, whatever its response


@dataclass(frozen=True)
class ShapeDraws:
    """How the errors' law changes with the covariates."""

    skew: Predictor
    tails: Predictor
    base: ErrorLaw

    def at(self, data: SideData) -> ShapedLaw:
        """Each row's law, at the posterior means of the two predictors."""
        return ShapedLaw.of(self.base, *(np.sum(one.averages(data), 0) for one in (self.skew, self.tails)))


@dataclass(frozen=True)
class RegressionDraws:
    """Draws of a regression, in the data's units. Arrays lead with (chain, draw)."""

    mean: Predictor
    eta: Predictor  # sigma = unit * sqrt(link.variance(eta))
    link: Link
    unit: float
    law: ErrorLaw
    # The law's scale over sigma. Doubt about the tails moves a true sd, and leaves the law's body alone.
    law_scale: np.ndarray | None = None
    by_moments: bool = False  # whether rows with a narrow posterior are summarised from its moments
    shape: ShapeDraws | None = None  # with it, `law` is that of all rows together

    @property
    def count(self) -> int:
        """The number of draws in all chains."""
        return self.mean.linear.shape[0] * self.mean.linear.shape[1]

    @property
    def curves(self) -> tuple[Curve, ...]:
        """Sigma's, the mean's, and then the shape's."""
        of_shape = self.shape.skew.curves + self.shape.tails.curves if self.shape else ()
        return self.eta.curves + self.mean.curves + of_shape

    @property
    def flat_law(self) -> ErrorLaw:
        """`law` with the chains end to end."""
        return self.law.map(np.ravel)

    def to_sigma(self, eta: np.ndarray) -> np.ndarray:
        return self.unit * np.sqrt(self.link.variance(eta))

    def sigma(self, data: SideData) -> np.ndarray:
        return self.to_sigma(self.eta(data))

    def take(self, draws: np.ndarray) -> "RegressionDraws":
        """Some of the draws, counted with the chains end to end, as one chain."""
        law = self.law.map(lambda values: take_draws(values, draws))
        scale = None if self.law_scale is None else take_draws(self.law_scale, draws)
        mean, eta = self.mean.take(draws), self.eta.take(draws)
        return RegressionDraws(mean, eta, self.link, self.unit, law, scale, shape=self.shape)

    def thinned(self, most: int) -> "RegressionDraws":
        """At most `most` evenly spaced draws, as one chain."""
        return self.take(spaced(self.count, most))


class LeftOut(NamedTuple):
    """What each row of a robust fit did to its own prediction. Arrays are (row,)."""

    leverage: np.ndarray
    pull: np.ndarray  # on log sigma
    optimism: np.ndarray  # on its log-density under the learnt law
    is_wild: np.ndarray  # it was set aside, and did nothing
    power: float  # of sigma's likelihood: the information in a row, over that under normal errors
    # Where there are clusters, `pull` is the whole cluster's. Without it the row's mean falls by `shift`.
    shift: np.ndarray | None = None
    sd: np.ndarray | None = None  # of that mean
    has_own_effects: bool = False  # fixed ones, for which the cluster's other rows stay in


class Estimate(NamedTuple):
    """A regression's formulas, the rows that it used, and its draws."""

    design: Design
    data: pd.DataFrame
    draws: RegressionDraws
    left_out: LeftOut | None = None  # only a robust fit has it
