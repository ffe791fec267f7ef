"""What the data sets of one stack share, and their arrays."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

from bhsplines.priors import InverseGamma, Normal, Prior, TruncatedSeries
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.runtime.arrays import Array, pytree, static
from bhsplines.samplers.blocks.columns import Layout, Space


class TermPlan(NamedTuple):
    """A `SmoothTerm` of one covariate, without its data."""

    prior: Prior
    cap: int
    periodic: bool
    centred: bool
    has_by: bool
    columns: tuple[int, ...]
    # The law of its scale is in the data's units. `prior` has a standard one, and `by` holds the factor.
    is_absolute: bool = False

    @classmethod
    def of(cls, smooth: SmoothTerm) -> "TermPlan":
        prior: Any = smooth.prior
        if is_absolute := absolute_size(smooth) is not None:
            prior = dataclasses.replace(prior, scale=InverseGamma(prior.scale.shape, 1.0))
        has_by = is_absolute or smooth.by is not None
        return cls(
            prior,
            smooth.caps[0],
            smooth.maps[0].periodic,
            smooth.centred,
            has_by,
            smooth.columns,
            is_absolute,
        )


def absolute_size(smooth: SmoothTerm) -> float | None:
    """The unit of a series' scale, if its law is given in the data's units."""
    prior = smooth.prior
    return math.sqrt(prior.scale.scale) if isinstance(prior, TruncatedSeries) and prior.scale else None


class Plan(NamedTuple):
    """All that the shapes and the steps of a stack depend on."""

    rows: int  # padded
    points: int  # of sigma's block, padded; zero where they are the rows
    mean_columns: int
    sigma_columns: int  # with the intercept, and those of shrunk factors
    intercept: bool
    mean_terms: tuple[TermPlan, ...]
    sigma_terms: tuple[TermPlan, ...]
    beta_prior: Normal | None
    is_robust: bool  # or else the errors are normal
    finds_wild_rows: bool
    chains: int
    draws: int
    tries: int  # proposals for each draw

    @property
    def terms(self) -> tuple[TermPlan, ...]:
        return self.mean_terms + self.sigma_terms

    @property
    def unshrunk(self) -> list[int]:
        """Sigma's columns that have a coefficient of their own."""
        shrunk = {i for term in self.sigma_terms for i in term.columns}
        return [i for i in range(self.sigma_columns) if i not in shrunk]

    @property
    def layouts(self) -> tuple[Layout, Layout]:
        """Of the mean's block, and of sigma's."""
        return _layout(self.mean_columns, self.mean_terms), _layout(len(self.unshrunk), self.sigma_terms)

    @property
    def values(self) -> int:
        """About how many numbers one lane holds at once."""
        return _values(self)

    @property
    def detail_bytes(self) -> int:
        """About the size of one lane's draws."""
        return 8 * self.chains * self.draws * sum(layout.size + self.tries for layout in self.layouts)


@pytree
class Stack:
    """Arrays lead with (lane, row), and are zero for padding."""

    plan: Plan = static()
    key: Array  # (lane, block, 2)
    y: Array
    weight: Array
    mean_linear: Array  # this and the next are (lane, column, row)
    sigma_linear: Array
    x: tuple[Array, ...]  # each term's covariate on [0, 1]
    by: tuple[Array | None, ...]
    point: Array | None  # padding has the last one to itself


@functools.lru_cache(maxsize=64)
def _space(prior: Prior, cap: int, periodic: bool) -> Space:
    return Space(prior.term((cap,), periodic))


@functools.lru_cache(maxsize=64)
def _layout(linear_size: int, terms: tuple[TermPlan, ...]) -> Layout:
    return Layout(linear_size, tuple(_space(*term[:3]) for term in terms))


@functools.lru_cache(maxsize=256)
def _values(plan: Plan) -> int:
    (mean, sigma), proposals = plan.layouts, plan.chains * plan.draws * plan.tries
    tables = sum(len(s.levels) * s.term.size * s.common.size for s in mean.spaces + sigma.spaces)
    size = mean.size + sigma.size
    return (
        proposals * (4 * size + 2 * (plan.points or plan.rows)) + 2 * tables + 3 * size * (plan.rows + size)
    )
