"""One data set as a member of a stack: whether it can be one, its plan, and its arrays."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs import Arrays, Design, ReadOptions
from bhsplines.inputs.expressions import Evaluator, Expression
from bhsplines.inputs.formula import Terms, parse_sides
from bhsplines.inputs.rank import MANY_SPARSE
from bhsplines.inputs.roles import column_roles
from bhsplines.inputs.sides import category_values, is_categorical
from bhsplines.likelihoods.points import bucket
from bhsplines.priors import AdaptiveSpline, Normal
from bhsplines.regression.options import Options
from bhsplines.regression.pilot.designs import cell_count
from bhsplines.regression.smooths import SmoothTerm, all_terms
from bhsplines.regression.stacked.plan import Plan, Stack, TermPlan, absolute_size
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.stacks import MOST_VALUES, keys_of

# Past these sizes a fit's time goes to its arrays, and a single fit's sparse ones are quicker.
MOST_ROWS = 8192
FIRST_TRIES = 2  # proposals for each draw: enough from an acceptance rate of about 0.7
MOST_POINT_CODES = 16_384  # combinations of a cell and categories, up to which rows are merged into points


@dataclass(frozen=True)
class Model:
    """The arguments of `regress` that the data sets of a batch share."""

    formula: str
    options: Options
    read: ReadOptions | None
    settings: Sampling

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Model | None":
        """From arguments of `regress`. None if the fits cannot be stacked, or will all be refused."""
        options, settings = (
            {
                field.name: arguments[field.name]
                for field in dataclasses.fields(kind)
                if field.name in arguments
            }
            for kind in (Options, Sampling)
        )
        with contextlib.suppress(InputError):
            settings["progress"] = False
            model = cls(arguments["formula"], Options(**options), arguments.get("read"), Sampling(**settings))
            return model if model._parsed and model.can_stack else None
        return None

    @property
    def can_stack(self) -> bool:
        """For independent rows, robust or normal errors, and a log sigma linear in normal parameters."""
        options = self.options
        of_sigma, of_mean = (
            [prior for prior in (choice.values() if isinstance(choice, Mapping) else [choice]) if prior]
            for choice in (options.prior, options.mean_prior)
        )
        return (
            options.assumed_errors != "student"
            and not (options.cluster or options.time or options.shape or self._parsed[1][0].groupings)
            and isinstance(options.beta_prior, Normal | None)
            and all(isinstance(prior, AdaptiveSpline) and prior.floor is None for prior in of_sigma)
            and all(prior.is_built_in for prior in of_sigma + of_mean)
        )

    @cached_property
    def numeric_columns(self) -> tuple[str, ...] | None:
        """The columns that it uses, unless it takes one as categories whatever it holds."""
        response, sides = self._parsed
        if any(factor.categorical for terms in sides for factor in terms.factors):
            return None
        return tuple(column_roles(response, self.options.weights, sides))

    @cached_property
    def _parsed(self) -> tuple[Expression, list[Terms]]:
        response, sides = parse_sides(self.formula, self.options.sigma, self.options.shape)
        return response, list(sides.values())

    def category_values(self, evaluate: Evaluator) -> list[Any]:
        """Those of each categorical variable."""
        factors = dict.fromkeys(factor for terms in self._parsed[1] for factor in terms.factors)
        return [category_values(factor, evaluate) for factor in factors if is_categorical(factor, evaluate)]

    def learn(self, data: Any) -> tuple[Design, Arrays]:
        return self.options.learn(self.formula, data, self.read)


class Source(NamedTuple):
    """All that is kept of a data set once it is fitted."""

    model: Model
    seed: int
    learn: Callable[[], tuple[Design, Arrays]]


@dataclass(frozen=True, slots=True)
class Member:
    source: Source
    design: Design
    arrays: Arrays  # which may lack their frame
    smooths: tuple[SmoothTerm, ...]
    plan: Plan
    point: np.ndarray | None

    @classmethod
    def of(cls, source: Source, design: Design, arrays: Arrays) -> "Member | None":
        """None if the data set is better fitted alone."""
        assert arrays.y is not None
        mean, options = design.mean, source.model.options
        if len(arrays.y) > MOST_ROWS or len(mean.names) > MANY_SPARSE or not (mean.names or mean.smooths):
            return None
        smooths = all_terms(design, arrays, options.prior, options.mean_prior, options.bounds)
        is_one_large_block = options.assumed_errors == "normal" and sum(map(len, smooths)) > 2
        return cls.under(source, design, arrays, sum(smooths, ()), FIRST_TRIES * (1 + is_one_large_block))

    def again(self, smooths: tuple[SmoothTerm, ...], tries: int) -> "Member | None":
        """With other caps, or more proposals for each draw."""
        return self.under(self.source, self.design, self.arrays, smooths, tries)

    @classmethod
    def under(
        cls, source: Source, design: Design, arrays: Arrays, smooths: tuple[SmoothTerm, ...], tries: int
    ) -> "Member | None":
        model = source.model
        assert arrays.y is not None and arrays.sigma is not None
        if any(len(smooth.caps) > 1 for smooth in smooths):
            return None
        first, rows, settings = len(design.mean.smooths), bucket(len(arrays.y)), model.settings
        terms, is_robust = tuple(map(TermPlan.of, smooths)), model.options.assumed_errors == "robust"
        point, points = _points(smooths[first:], arrays.sigma.linear, rows) if is_robust else (None, 0)
        plan = Plan(
            rows,
            points,
            len(design.mean.names),
            len(design.sigma.names),
            design.mean.intercept,
            terms[:first],
            terms[first:],
            model.options.beta_prior,
            is_robust,
            model.options.wild == "drop",
            settings.chains,
            settings.draw_range(1)[0],
            tries,
        )
        return cls(source, design, arrays, smooths, plan, point) if plan.values <= MOST_VALUES else None


def stack_of(members: Sequence[Member], lanes: int = 0) -> Stack:
    """Members of one plan, with the first one repeated up to this many lanes."""
    plan, count = members[0].plan, len(members)
    shape = max(lanes, count), plan.rows
    y, weight = np.zeros(shape), np.zeros(shape)
    mean, sigma = (np.zeros((shape[0], size, plan.rows)) for size in (plan.mean_columns, plan.sigma_columns))
    x = tuple(np.zeros(shape) for _ in plan.terms)
    by = tuple(np.zeros(shape) if term.has_by else None for term in plan.terms)
    point = np.full(shape, plan.points - 1, np.int32) if plan.points else None
    for i, member in enumerate(members):
        arrays: Any = member.arrays.less_offset()
        n = len(arrays.y)
        y[i, :n], weight[i, :n] = arrays.y, 1.0 if arrays.weights is None else arrays.weights
        mean[i, :, :n], sigma[i, :, :n] = arrays.mean.linear.T, arrays.sigma.linear.T
        for smooth, of_x, of_by in zip(member.smooths, x, by, strict=True):
            of_x[i, :n] = smooth.x[0]
            if of_by is not None:
                of_by[i, :n] = (1.0 if smooth.by is None else smooth.by) * (absolute_size(smooth) or 1.0)
        if point is not None:
            point[i, :n] = member.point  # type: ignore[assignment]
    seeds = [member.source.seed for member in members]
    key = keys_of(seeds + seeds[:1] * (shape[0] - count), plan.tries)
    for array in (y, weight, mean, sigma, *x, *by, point):
        if array is not None:
            array[count:] = array[0]
    return Stack(plan, key, y, weight, mean, sigma, x, by, point)


def _points(smooths: Sequence[SmoothTerm], linear: np.ndarray, rows: int) -> tuple[np.ndarray | None, int]:
    """Merge the rows that share their categories and a fine cell of each covariate, as `SigmaDesign` does.

    Returns each row's point and their padded number, or None and zero if that saves nothing.
    """
    shrunk = {i for smooth in smooths for i in smooth.columns}
    columns = [i for i in range(1, linear.shape[1]) if i not in shrunk]
    counts = [s.caps[0] if s.columns else cell_count(s.caps, len(linear)) for s in smooths]
    if any(s.by is not None for s in smooths) or math.prod(counts) << len(columns) > MOST_POINT_CODES:
        return None, 0
    codes = np.zeros(len(linear), np.intp)
    for i in columns:
        is_one = linear[:, i] == 1
        if not np.array_equal(is_one, linear[:, i]):
            return None, 0
        codes += codes + is_one
    for smooth, count in zip(smooths, counts, strict=True):
        codes = codes * count + (smooth.x[0] * (count - 1e-9)).astype(np.intp)
    numbers = np.cumsum(np.bincount(codes) > 0, dtype=np.int32)
    used = int(numbers[-1]) + 1
    size = 64 if used <= 64 else bucket(used)
    return (numbers[codes] - 1, size) if size < rows else (None, 0)
