"""From a formula's smooth terms and the user's options to terms on the unit cube."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.bases import UnitMap
from bhsplines.errors import InputError
from bhsplines.inputs import Arrays, Design, Side, SideData, Smooth
from bhsplines.inputs.sides import has_distinct
from bhsplines.priors import AdaptiveSpline, Fixed, HalfCauchy, Prior, Term
from bhsplines.priors.exchangeable import Exchangeable
from bhsplines.priors.levels import MAX_LEVEL
from bhsplines.results.curve import Curve

MAX_TABLE = 50_000_000  # levels x parameters^2 of one term: 400 MB of frames
SIGMA_PRIOR = AdaptiveSpline()
# A mean is usually smoother than a log sigma, and can vary by many times the residuals' size.
MEAN_PRIOR = AdaptiveSpline(scale=HalfCauchy(1.0), decay=2.0, shapes=False)

PriorChoice = Prior | Mapping[str, Prior] | None


@dataclass(frozen=True)
class SmoothTerm:
    """One smooth term with its prior, its data on the unit cube, and the current caps on its levels."""

    label: str
    prior: Prior
    maps: tuple[UnitMap, ...]
    x: np.ndarray  # (d, rows)
    by: np.ndarray | None
    caps: tuple[int, ...]
    can_grow: bool
    centred: bool  # on the rows, so that the intercept is the average
    largest_cap: int = MAX_LEVEL  # to which a default one may grow
    has_frames: bool = True  # a conjugate term has none, so the limits on their table do not apply
    columns: tuple[int, ...] = ()  # for a shrunk factor, the linear coefficients that it stands for

    def __post_init__(self) -> None:
        if self.has_frames:
            check_table_size(self.label, self.prior, self.caps)

    @cached_property
    def term(self) -> Term:
        term = self.prior.term(self.caps, self.maps[0].periodic)
        if not self.centred:
            return term
        x = self.x if self.by is None else self.x[:, self.by != 0]
        return term.centred_on(x.T)

    def curve(self, term: Term, level: np.ndarray, log_scale: np.ndarray, coefficients: np.ndarray) -> Curve:
        scale = None if term.scale is None else np.exp(log_scale)
        return Curve(
            self.label, term.basis, self.maps, term.axis_levels[level], coefficients, scale, self.caps
        )


def all_terms(
    design: Design,
    arrays: Arrays,
    prior: PriorChoice,
    mean_prior: PriorChoice,
    bounds: Mapping[str, Any] | None,
) -> tuple[tuple[SmoothTerm, ...], ...]:
    """The mean's smooth terms, sigma's, and sigma's shrunk factors."""
    assert arrays.mean is not None and arrays.sigma is not None
    check_bounds(bounds := bounds or {}, design.mean, design.sigma)
    return (
        smooth_terms(design.mean, arrays.mean, mean_prior, bounds, of_mean=True),
        smooth_terms(design.sigma, arrays.sigma, prior, bounds, of_mean=False),
        shrunk_terms(design.sigma, arrays.sigma),
    )


def smooth_terms(
    side: Side, data: SideData, choice: PriorChoice, bounds: Mapping[str, Any], of_mean: bool
) -> tuple[SmoothTerm, ...]:
    """One side's smooth terms."""
    argument = "mean_prior" if of_mean else "prior"
    known = {name for smooth in side.smooths for name in (smooth.label, smooth.term)}
    if choice is not None and not known:
        raise InputError(f"`{argument}` is the prior of s() and te() terms, but {side.text!r} has none.")
    for name in choice if isinstance(choice, Mapping) else ():
        checks.one_of(f"A key of `{argument}`", name, sorted(known))
    terms = []
    for smooth, (x, by) in zip(side.smooths, data.smooths, strict=True):
        prior = choice.get(smooth.label, choice.get(smooth.term)) if isinstance(choice, Mapping) else choice
        prior = (MEAN_PRIOR if of_mean else SIGMA_PRIOR) if prior is None else prior
        if of_mean and not prior.suits_mean:
            raise InputError(f"`mean_prior` must be AdaptiveSpline() or TruncatedSeries(); got {prior!r}.")
        prior = _with_options(prior, smooth)
        maps = tuple(
            _unit_map(prior, smooth, name, x[:, axis], bounds) for axis, name in enumerate(smooth.covariates)
        )
        on_cube = np.array([to_unit(x[:, axis]) for axis, to_unit in enumerate(maps)])
        cap = smooth.options.get("max_level") or (prior.levels and prior.levels.max_level)
        terms.append(
            SmoothTerm(
                label=f"mean: {smooth.label}" if of_mean else smooth.label,
                prior=prior,
                maps=maps,
                x=on_cube,
                by=by,
                caps=(int(cap),) * len(maps) if cap else _first_caps(prior, on_cube, maps[0].periodic),
                can_grow=not cap,
                centred=of_mean and side.parsed.has_level,
            )
        )
    return tuple(terms)


def shrunk_terms(side: Side, data: SideData) -> tuple[SmoothTerm, ...]:
    """A term for each shrunk factor: a step function over its categories, laid along [0, 1]."""
    terms = []
    for label, columns in side.shrunk.items():
        count, to_unit = len(columns) + 1, (UnitMap(0.0, 1.0),)
        x = (data.linear[:, list(columns)] @ np.arange(1, count) + 0.5) / count
        terms.append(
            SmoothTerm(label, Exchangeable(), to_unit, x[None], None, (count,), False, False, columns=columns)
        )
    return tuple(terms)


def check_table_size(label: str, prior: Prior, caps: tuple[int, ...]) -> None:
    """Refuse caps whose frames would not fit in memory."""
    if prior.table_size(caps) > MAX_TABLE:
        raise InputError(
            f"{label}: levels up to {max(caps)} in {len(caps)} dimension(s) pass the limit of "
            f"{MAX_TABLE:,} for levels x coefficients^2. Lower `max_level`."
        )


def check_bounds(bounds: Mapping[str, Any], *sides: Side) -> None:
    """Every entry must be for a covariate of some smooth term."""
    covariates = sorted({name for side in sides for smooth in side.smooths for name in smooth.covariates})
    for name in bounds:
        if name not in covariates and f"`{name}`" not in covariates:
            raise InputError(
                f"`bounds` names {name!r}, but the covariates of the smooth terms are {covariates}."
            )


def _first_caps(prior: Prior, x: np.ndarray, periodic: bool) -> tuple[int, ...]:
    """The prior's own, unless the one covariate has so few values that finer intervals add nothing."""
    caps = prior.first_caps(*x.shape)
    if (
        len(x) > 1
        or periodic
        or prior not in (SIGMA_PRIOR, MEAN_PRIOR)
        or has_distinct(x[0], caps[0] // 2 + 2)
    ):
        return caps
    steps = 1 / np.diff(np.unique(x)).min()
    return (min(2 ** math.ceil(math.log2(steps) - 1e-6), caps[0]),)


def _with_options(prior: Any, smooth: Smooth) -> Prior:
    if "max_level" in smooth.options and ("level" in smooth.options or isinstance(prior.levels, Fixed)):
        raise InputError(f"{smooth.label} has a fixed level, so max_level= has no use with it.")
    if "level" in smooth.options:
        prior = dataclasses.replace(prior, levels=Fixed(int(smooth.options["level"])))
    if "order" in smooth.options:
        if not hasattr(prior, "order"):
            raise InputError(f"{smooth.label}: order= is for splines, not for {type(prior).__name__}.")
        prior = dataclasses.replace(prior, order=smooth.options["order"])
    return prior


def _unit_map(prior: Prior, smooth: Smooth, name: str, x: np.ndarray, bounds: Mapping[str, Any]) -> UnitMap:
    interval = bounds.get(name, bounds.get(name.strip("`")))
    if "period" in smooth.options:
        if interval is not None:
            raise InputError(f"{smooth.label} has a period, so `bounds` cannot also be given for {name!r}.")
        return UnitMap(0.0, float(smooth.options["period"]), periodic=True)
    if interval is None:
        return prior.unit_map(x)
    to_unit = UnitMap(float(min(interval)), float(max(interval)))
    if outside := to_unit.outside(x).sum():
        raise InputError(
            f"{name!r}: {outside} rows are not in {list(interval)}. Drop them or widen `bounds`."
        )
    return to_unit
