"""Signals, and drifts with a known diffusion, as stacks of data sets."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from bhsplines.likelihoods.girsanov import Information
from bhsplines.priors import InverseGamma, TruncatedSeries
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.results.curve import Curve
from bhsplines.runtime.arrays import Array, namespace, pytree, static
from bhsplines.runtime.backend import compiled
from bhsplines.runtime.stacks import each_lane, lane
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.schedule import EXACT
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.stacks import MOST_VALUES, Mixing, keys_of, random_numbers, wrapped
from bhsplines.samplers.whitened import PROBES
from bhsplines.series import posterior
from bhsplines.series.conjugate import ConjugateSeries, SeriesDraw, fine_step

SCAN_SIZE = 48  # values of log s, which cover a factor of 1e10 in s
GRID_SPAN = 12.0  # in log s, of the fine grid: the whole range of the default prior


class Plan(NamedTuple):
    """All that the shapes and the steps of a stack depend on."""

    prior: TruncatedSeries  # with a scale's law whose own scale is one
    cap: int
    periodic: bool
    is_diagonal: bool
    chains: int
    draws: int

    @property
    def sizes(self) -> tuple[int, int]:
        assert self.prior.scale is not None
        return SCAN_SIZE, int(GRID_SPAN / fine_step(self.cap, self.prior.scale.shape))

    @property
    def values(self) -> int:
        """About how many numbers one lane holds at once."""
        return self.cap * (
            6 * self.chains * self.draws + 3 * self.sizes[1] * self.cap ** (not self.is_diagonal)
        )

    @property
    def detail_bytes(self) -> int:
        """Its draws are the fit itself, so they are all in the outline."""
        return 0


@pytree
class Stack:
    plan: Plan = static()
    key: Array
    information: Information
    scale: Array  # of each lane's inverse gamma law


class Outline(NamedTuple):
    draws: SeriesDraw
    mixing: Mixing
    level_probabilities: Array
    is_covered: Array  # whether the grids held the scale's posterior


@dataclass(frozen=True)
class Member:
    """One data set, as `posterior.solve` takes it."""

    smooth: SmoothTerm
    information_of: Callable[[Any], Information]
    settings: Sampling
    information: Information
    plan: Plan

    @classmethod
    def of(
        cls, smooth: SmoothTerm, information_of: Callable[[Any], Information], settings: Sampling
    ) -> "Member | None":
        """None if the data set is better fitted alone."""
        prior: Any = smooth.prior
        if not prior.is_built_in:
            return None
        information = information_of(smooth.term.basis)
        plan = Plan(
            dataclasses.replace(prior, scale=InverseGamma(prior.scale.shape, 1.0)),
            smooth.caps[0],
            smooth.maps[0].periodic,
            information.gram.ndim == 1,
            settings.chains,
            settings.draw_range(smooth.caps[0])[0],
        )
        return (
            cls(smooth, information_of, settings, information, plan) if plan.values <= MOST_VALUES else None
        )


def stack_of(members: Sequence[Member], lanes: int = 0) -> Stack:
    """Members of one plan, with the first one repeated up to this many lanes."""
    members = [*members, *[members[0]] * (lanes - len(members))]
    score, gram = map(np.array, zip(*(member.information for member in members), strict=True))
    priors: list[Any] = [member.smooth.prior for member in members]
    scale = np.array([prior.scale.scale for prior in priors], float)
    key = keys_of([member.settings.seed for member in members], 0)
    return Stack(members[0].plan, key, Information(score, gram), scale)


def fit_stack(stack: Stack) -> tuple[Outline, None]:
    xp, plan = namespace(stack.scale), stack.plan
    term, count = plan.prior.term((plan.cap,), plan.periodic), plan.chains * plan.draws

    def one(key: Array, information: Information, scale: Array) -> tuple[SeriesDraw, Array, Array]:
        series = ConjugateSeries(term, information, scale, plan.sizes)
        z, uniform = random_numbers(key[0], count, plan.cap, 1)
        draw = series.draw_from(uniform[:, 0], z, lambda shapes: compiled(_gamma, key[1], shapes))
        return draw, series.level_probabilities, series.is_covered

    draws, probabilities, is_covered = each_lane(one, stack.key, stack.information, stack.scale)
    probes = term.basis.features(np.linspace(0, 1, PROBES)[:, None]).T @ draws.coefficients.mT
    level = xp.asarray(1.0 * term.axis_levels[:, 0])[draws.level]
    mixing = Mixing.of([probes, level[:, None], draws.log_scale[:, None]], plan.chains)
    return Outline(draws, mixing, probabilities, is_covered), None


def verdicts(
    members: Sequence[Member], outline: Outline, _: None
) -> Iterator["tuple[SmoothTerm, Curve, Convergence] | Member | None"]:
    """For each member, its draws; or itself under a higher cap; or None if it is to be fitted alone."""
    plan, has_mixed = members[0].plan, outline.mixing.has_mixed([one.settings.target_ess for one in members])
    shape = plan.chains, plan.draws
    for i, member in enumerate(members):
        smooth, settings = member.smooth, member.settings
        if not outline.is_covered[i]:
            yield None
        elif (grown := posterior.grown(smooth, outline.level_probabilities[i])) is not smooth:
            yield Member.of(grown, member.information_of, settings)
        elif has_mixed[i] or settings.draws:
            level, log_scale, coefficients = (
                a[i].reshape(*shape, *a.shape[2:]).copy() for a in outline.draws
            )
            curve, found = smooth.curve(smooth.term, level, log_scale, coefficients), lane(outline.mixing, i)
            convergence = dataclasses.replace(
                Convergence.of_columns(posterior.monitored(curve.label), found[:3], settings.target_ess),
                attempts=(Attempt(EXACT, 1.0, plan.draws),),
                stats={"acceptance_rate": np.ones(shape)},
            )
            yield smooth, curve, convergence
        else:
            yield None


def _gamma(key: Array, shapes: Array) -> Array:
    return jax.random.gamma(wrapped(key), shapes)
