"""One side of a model, the mean or log sigma: what is learnt about its terms, and their arrays."""

import bisect
import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs import limits
from bhsplines.inputs.categories import codings, encode, label_of, learn_levels
from bhsplines.inputs.expressions import Evaluator, refusal
from bhsplines.inputs.factors import Factor, WrittenSmooth
from bhsplines.inputs.formula import Terms
from bhsplines.inputs.groupings import groups_of
from bhsplines.inputs.names import listing
from bhsplines.inputs.subset import NotIdentified, Subset
from bhsplines.inputs.table import Table
from bhsplines.inputs.transforms import learn_polynomials, polynomials

_Part = tuple[Factor, int]  # a factor, and which of its categories or polynomials


@dataclass(frozen=True)
class Smooth:
    """One smooth function. A categorical `by` gives one for each category.

    Attributes
    ----------
    label
        Its name, without options: "s(x)", "te(a, b)", "s(x):g[b]" or, for a numeric `by`, "s(x):z".
    term
        The term that it comes from, without options, such as "s(x, by=g)".
    covariates
        The text of each covariate, such as "x" or "log(x)".
    columns
        The data columns that the covariates use.
    by, by_level
        The variable that multiplies it, and its category if it has them.
    options
        Those of `max_level`, `level`, `period` and `order` that the term states.
    """

    label: str
    term: str
    covariates: tuple[str, ...]
    columns: tuple[str, ...]
    by: str | None
    by_level: str | None
    options: Mapping[str, float | int]


class SmoothData(NamedTuple):
    """A smooth's covariates (row, axis), with date-times as days since 1970, and its multiplier (row,)."""

    x: np.ndarray
    by: np.ndarray | None


class SideData(NamedTuple):
    """The matrix (row, coefficient) of a side's linear terms, each smooth's data, and the rows' groups."""

    linear: np.ndarray
    smooths: tuple[SmoothData, ...]
    groups: tuple[np.ndarray, ...] = ()  # negative for a new random group
    offset: np.ndarray | None = None  # a known part of the mean

    @property
    def known(self) -> Any:
        """The offset, or zero."""
        return 0.0 if self.offset is None else self.offset

    def take(self, rows: slice) -> "SideData":
        smooths = tuple(SmoothData(x[rows], None if by is None else by[rows]) for x, by in self.smooths)
        offset = None if self.offset is None else self.offset[rows]
        return SideData(self.linear[rows], smooths, tuple(codes[rows] for codes in self.groups), offset)


def category_values(factor: Factor, evaluate: Evaluator) -> Any:
    expression = factor.expression
    return evaluate.table.columns[expression.columns[0]] if expression.is_column else evaluate(expression)


def is_categorical(factor: Factor, evaluate: Evaluator) -> bool:
    """Tell whether `factor` is declared categorical, or is a column of text or truth values."""
    return factor.categorical or (factor.is_column and evaluate.table.kind(factor.label) in ("text", "truth"))


def categories_of(terms: Terms, evaluate: Evaluator) -> dict[Factor, list[str]]:
    """The categories that occur of each categorical variable; in a group, in the whole table's order."""
    found = {}
    for factor in (factor for factor in terms.factors if is_categorical(factor, evaluate)):
        if not set(factor.expression.columns) <= set(evaluate.table.columns):  # a lag, which each group finds
            continue
        values = category_values(factor, evaluate)
        if (shared := (evaluate.categories or {}).get(factor.label)) is None:
            found[factor] = learn_levels(values, factor.label, factor.reference)
        else:
            present = set(map(label_of, pd.unique(values)))
            found[factor] = [level for level in shared if level in present]
    return found


class Side:
    """The terms of the mean or of log sigma, with the categories seen when fitting.

    Attributes
    ----------
    names
        The name of each linear coefficient, such as "Intercept", "I(age**2)" or "cut[T.ideal]".
    shared_names
        The same, except in a group of a table. There these are the table's, and one of `names` may be a
        combination of them, such as "cut[T.good] - cut[T.ideal]".
    intercept
        Whether the first coefficient is an intercept.
    terms
        The positions in `names` of each linear term's coefficients. The intercept is not a term.
    shrunk
        Those of `terms` that are factors in shrink().
    smooths
        The smooth functions.
    columns
        The data columns that are used.
    text
        The side as a formula.
    levels
        The categories of each categorical variable, the reference first.
    groups
        The labels of the groups of each fixed or random factor.
    """

    def __init__(
        self,
        terms: Terms,
        levels: Mapping[str, Sequence[str]],
        subset: Subset | None = None,
        groups: Sequence[Sequence[str]] = (),
    ) -> None:
        self.parsed, self.subset = terms, subset
        self.levels = {text: tuple(values) for text, values in levels.items()}
        self.text, self.intercept = terms.text, terms.intercept
        self.columns = tuple(dict.fromkeys(terms.columns + terms.group_columns))
        self.groups = tuple(pd.Index(labels, object) for labels in groups)
        self.terms: dict[str, tuple[int, ...]] = {}
        self._own_names = self._lay_out_linear()
        self.names = self.shared_names = self._own_names
        if subset is not None:
            self.names, self.shared_names = tuple(subset.names), tuple(subset.shared)
            kept = {
                t: tuple(i for i, j in enumerate(subset.kept) if j in own) for t, own in self.terms.items()
            }
            self.terms = {term: positions for term, positions in kept.items() if positions}
        self.shrunk = {
            f.label: self.terms[f.label] for f in terms.factors if f.shrunk and f.label in self.terms
        }
        self._sources = [(term, i) for term in terms.smooths for i in range(len(self._levels(term.by)) or 1)]
        limits.check_limit(
            len(self._sources), limits.SMOOTHS, "smooth terms", "With by=, each category counts as one."
        )
        self.smooths = tuple(self._describe(term, i) for term, i in self._sources)

    def __repr__(self) -> str:
        return f"Side({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Side) and (self.text, self.levels) == (other.text, other.levels)

    def __hash__(self) -> int:
        return hash(self.text)

    @classmethod
    def learn(cls, terms: Terms, evaluate: Evaluator) -> "Side":
        """Learn the categories of `terms` from the data."""
        levels = {factor.text: found for factor, found in categories_of(terms, evaluate).items()}
        by = [(smooth.by,) for smooth in terms.smooths if smooth.by]
        if terms.by_category and not any(
            all(f.text in levels for f in term) for term in (*terms.linear, *by)
        ):
            raise refusal(
                terms.text, "without an intercept, sigma needs a category to carry its level, as in 0 + g"
            )
        return cls(
            terms, levels, None, [groups_of(evaluate.table.columns, g.columns)[1] for g in terms.groupings]
        )

    def without_intercept(self) -> "Side":
        """With a coefficient for every category of the first factor."""
        return Side(dataclasses.replace(self.parsed, intercept=False), self.levels)

    def _levels(self, factor: Factor | None) -> tuple[str, ...]:
        return self.levels.get(factor.text, ()) if factor else ()

    def _describe(self, term: WrittenSmooth, position: int) -> Smooth:
        level = self._levels(term.by)[position] if self._levels(term.by) else None
        label = term.spell(by=False, options=False)
        if term.by:
            label += f":{term.by.label}" + ("" if level is None else f"[{level}]")
        return Smooth(
            label=label,
            term=term.spell(options=False),
            covariates=tuple(covariate.label for covariate in term.covariates),
            columns=tuple(dict.fromkeys(name for item in term.covariates for name in item.columns)),
            by=term.by.label if term.by else None,
            by_level=level,
            options=dict(term.options),
        )

    def _choices(self, factor: Factor, full: bool) -> list[tuple[_Part, str]]:
        if levels := self._levels(factor):
            named = [(i, f"[{'' if full else 'T.'}{level}]") for i, level in enumerate(levels) if i or full]
        else:
            named = [(i, f"[{i + 1}]") for i in range(factor.degree or 0)] or [(0, "")]
        return [((factor, i), factor.label + suffix) for i, suffix in named]

    def _lay_out_linear(self) -> tuple[str, ...]:
        # Each category's smooth is centred, so the categories need their own levels.
        by = [(smooth.by,) for smooth in self.parsed.smooths if smooth.by and self._levels(smooth.by)]
        names = ["Intercept"] * self.intercept
        self._recipes: list[tuple[_Part, ...]] = [()] * self.intercept
        spanned: dict[frozenset[Factor], set[frozenset[Factor]]] = {}
        if self.parsed.has_level:
            spanned[frozenset()] = {frozenset()}
        for term in sorted(dict.fromkeys([*self.parsed.linear, *by]), key=len):
            start = len(names)
            numeric = frozenset(factor for factor in term if not self._levels(factor))
            categorical = [factor for factor in term if factor not in numeric]
            for block in codings(categorical, spanned.setdefault(numeric, set())):
                choices = [self._choices(f, block.get(f, False)) for f in term if f in numeric or f in block]
                count = len(names) + math.prod(map(len, choices))
                limits.check_limit(
                    count, limits.COEFFICIENTS, "coefficients", "Use fewer terms or categories."
                )
                for combination in product(*reversed(choices)):  # the first factor varies fastest
                    self._recipes.append(tuple(part for part, _ in reversed(combination)))
                    names.append(":".join(name for _, name in reversed(combination)))
            self.terms[":".join(factor.label for factor in term)] = tuple(range(start, len(names)))
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Two coefficients would be named {listing(repeated)}. Rename the column.")
        return tuple(names)

    @property
    def unidentified(self) -> list[str]:
        """The whole table's coefficients that a group's rows cannot tell."""
        identified = set(self.names)
        return [name for name in self.shared_names if name not in identified]

    @property
    def left_out(self) -> list[str]:
        """The coefficients that an interaction's empty cells took away."""
        is_whole_table = self.is_collinear and self.names == self.shared_names
        return [name for name in self._own_names if name not in self.names] if is_whole_table else []

    @property
    def is_collinear(self) -> bool:
        """Whether the rows made some of its own columns follow from others."""
        return len(self.names) < len(self._own_names)

    @cached_property
    def shared_positions(self) -> list[int]:
        """Where each of `shared_names` stands in `names`, or -1."""
        positions = {name: i for i, name in reversed(list(enumerate(self.names)))}
        return [positions.get(name, -1) for name in self.shared_names]

    @cached_property
    def references(self) -> dict[str, str]:
        """For each identified coefficient, the reference categories that it is measured from or at."""
        contrasts = {
            (frozenset(f for f, _ in recipe), factor)
            for name, recipe in zip(self._own_names, self._recipes, strict=True)
            for factor, i in recipe
            if self._levels(factor) and f"{factor.label}[T.{self._levels(factor)[i]}]" in name
        }
        found = {}
        for name, recipe in zip(self._own_names, self._recipes, strict=True):
            own = {factor for factor, _ in recipe}
            factors = {f for term, f in contrasts if own <= term and all(map(self._levels, term - own))}
            found[name] = ", ".join(sorted(f"{f.label}={self._levels(f)[0]}" for f in factors))
        return {name: text for name, text in found.items() if name in self.names}

    def codes(self, evaluate: Evaluator) -> dict[Factor, np.ndarray]:
        """Return each categorical variable as positions in its `levels`, refusing unseen categories."""
        return {
            factor: encode(category_values(factor, evaluate), levels, factor.label, evaluate.table.rows)
            for factor in self.parsed.factors
            if (levels := self._levels(factor))
        }

    def category_codes(self, linear: np.ndarray) -> dict[str, np.ndarray]:
        """For each term whose columns of `linear` are indicators, the number of each row's category."""
        codes = {}
        for name, positions in self.terms.items():
            columns = linear[:, positions[0] : positions[-1] + 1] if positions else linear[:, :0]
            if positions and np.all((columns == 0) | (columns == 1)):
                codes[name] = (columns @ np.arange(1.0, len(positions) + 1)).astype(int)
        return codes

    def category_sizes(self, linear: np.ndarray) -> dict[str, np.ndarray]:
        """For those terms, how many rows share each row's category."""
        return {name: np.bincount(codes)[codes] for name, codes in self.category_codes(linear).items()}

    def arrays(self, evaluate: Evaluator) -> SideData:
        """Build the side's arrays for the rows of `evaluate`'s table."""
        count = len(evaluate.table.labels)
        limits.check_limit(
            count * len(self.names), limits.MATRIX_CELLS, "rows times coefficients", "Use fewer of either."
        )
        codes = self.codes(evaluate)
        powers = {factor: _polynomials(factor, evaluate) for factor in self.parsed.factors if factor.degree}

        def column(factor: Factor, i: int) -> np.ndarray:
            if factor in codes:
                return codes[factor] == i
            return powers[factor][i] if factor in powers else evaluate(factor.expression)

        linear = np.empty((count, len(self._own_names)), order="F")
        for values, name, recipe in zip(linear.T, self._own_names, self._recipes, strict=True):
            values[:] = column(*recipe[0]) if recipe else 1.0
            if len(recipe) > 1:
                with np.errstate(all="ignore"):
                    for part in recipe[1:]:
                        values *= column(*part)
                evaluate.check_finite(values, name, [c for f, _ in recipe for c in f.expression.columns])
        x = {}
        for term in self.parsed.smooths:
            axes = [evaluate(covariate) for covariate in term.covariates]
            x[term] = axes[0][:, None] if len(axes) == 1 else np.stack(axes).T
        smooths = [
            SmoothData(x[term], np.asarray(column(term.by, i), dtype=np.float64) if term.by else None)
            for term, i in self._sources
        ]
        if self.subset is not None:
            linear = self._identified(self.subset, linear, evaluate)
        offset = np.sum([evaluate(one) for one in self.parsed.offsets], 0) if self.parsed.offsets else None
        return SideData(linear, tuple(smooths), self.group_codes(evaluate.table), offset)

    def _identified(self, subset: Subset, linear: np.ndarray, evaluate: Evaluator) -> np.ndarray:
        """The columns that the fit kept. A refusal names the first row's cell, if it is an empty one."""

        def kept(rows: int) -> np.ndarray:
            return subset.of_columns(linear[:rows], self._own_names, evaluate.table.rows)

        def is_refused(row: int) -> bool:
            try:
                kept(row + 1)
            except NotIdentified:
                return True
            return False

        try:
            return kept(len(linear))
        except NotIdentified as error:
            if not (left_out := self.left_out):
                raise
            row = bisect.bisect_left(range(len(linear)), True, key=is_refused)
            factors = dict.fromkeys(
                f for name in left_out for f, _ in self._recipes[self._own_names.index(name)]
            )
            cell = " and ".join(f"{f.label} = {label_of(category_values(f, evaluate)[row])}" for f in factors)
            raise NotIdentified(f"No fitted row has {cell}. {error}") from None

    def group_codes(self, table: Table) -> tuple[np.ndarray, ...]:
        """Return each row's position in `groups`, for each factor, refusing new groups of a fixed one."""
        pairs = zip(self.parsed.groupings, self.groups, strict=True)
        return tuple(grouping.encode(table.columns, known, table.rows) for grouping, known in pairs)


def _polynomials(factor: Factor, evaluate: Evaluator) -> list[np.ndarray]:
    x, degree = evaluate(factor.expression), factor.degree or 0
    if evaluate.learning and not has_distinct(x, degree + 1):
        raise InputError(f"{factor.text} needs at least {degree + 1} distinct values. Lower the degree.")
    with np.errstate(all="ignore"):
        columns = polynomials(x, evaluate.learnt(factor.text, lambda: learn_polynomials(x, degree)))
    evaluate.check_finite(columns[-1], factor.text, factor.expression.columns)
    return columns


def has_distinct(x: np.ndarray, count: int) -> bool:
    """Tell whether `x` takes at least `count` values, which a thin sample of it usually shows."""
    return len(set(x[:: max(1, x.size // (4 * count))].tolist())) >= count or np.unique(x).size >= count
