"""A regression's formulas, learnt from one table and applied to others."""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs.cells import Role
from bhsplines.inputs.default_sigma import default_sigma
from bhsplines.inputs.dot import spelt_out
from bhsplines.inputs.empty_cells import without_empty_cells
from bhsplines.inputs.expressions import Evaluator, Expression
from bhsplines.inputs.formula import Terms, parse_sides, parse_sigma
from bhsplines.inputs.groups import Group, within_group
from bhsplines.inputs.lags import lacking, lags_in, with_lags
from bhsplines.inputs.names import listing
from bhsplines.inputs.options import ReadOptions
from bhsplines.inputs.response import Transform
from bhsplines.inputs.roles import cluster_names, column_roles, lags_of, source_roles
from bhsplines.inputs.sides import Side, SideData
from bhsplines.inputs.structure import Structure
from bhsplines.inputs.subset import Subset
from bhsplines.inputs.table import Table, load
from bhsplines.inputs.transforms import State

PARTS = ("y", "weights", "mean", "sigma", "shape")
FEWEST_ROWS = 3  # a mean and an sd take two


class Arrays(NamedTuple):
    """The numbers that a model needs from a table. A part that was not asked for is None.

    Attributes
    ----------
    y, weights
        The response and the weights, (row,).
    mean, sigma, shape
        The arrays of each side.
    frame
        A typed copy of the used columns and the kept rows, on the caller's index. The arrays may share its
        memory, so treat them as read-only.
    dropped
        How many rows were dropped for a missing or infinite value.
    first_rows
        How many were left out since lag() or diff() found no earlier period for them.
    """

    y: np.ndarray | None
    weights: np.ndarray | None
    mean: SideData | None
    sigma: SideData | None
    frame: pd.DataFrame
    dropped: int
    first_rows: int = 0
    shape: SideData | None = None

    def less_offset(self) -> "Arrays":
        """As a model with no offset, whose response has it taken off."""
        if self.mean is None or self.mean.offset is None:
            return self
        return self._replace(y=self.y - self.mean.offset, mean=self.mean._replace(offset=None))


def check_data(design: "Design", arrays: Arrays) -> None:
    """Refuse rows that are too few for the design, or a response or a smooth's covariate that is constant."""
    assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
    size = sum(len(side.names) + len(side.smooths) for side in (design.mean, design.sigma))
    _check_rows(
        len(arrays.y),
        arrays.dropped,
        max(size + 1, FEWEST_ROWS),
        f" for {size} coefficients and smooth terms{_most_categories(design, size)}",
    )
    if arrays.y.min() == arrays.y.max():
        raise InputError(f"The response {design.response!r} is constant: it is {arrays.y[0]:g} in every row.")
    for part, side in design.sides.items():
        for smooth, (x, by) in zip(side.smooths, getattr(arrays, part).smooths, strict=True):
            x = x if by is None else x[by != 0]
            if not x.size:
                raise InputError(f"{smooth.label} cannot be fitted: {smooth.by!r} is zero in every row.")
            for name, values in zip(smooth.covariates, x.T, strict=True):
                if values.min() == values.max():
                    raise InputError(
                        f"{smooth.label} cannot be fitted: {name!r} is constant ({values[0]:g}) in its rows."
                    )


def _most_categories(design: "Design", size: int) -> str:
    """Names a variable with categories for most of `size` coefficients, such as an identifier under `.`."""
    counts = [(len(levels), text) for side in design.sides.values() for text, levels in side.levels.items()]
    count, text = max(counts, default=(0, ""))
    if 2 * (count - 1) <= size:
        return ""
    return (
        f". {text!r} has {count:,} categories: if it only names the rows, leave it out, as in y ~ . - {text}"
    )


def _check_rows(count: int, dropped: int, needed: int, why: str = "") -> None:
    if count < needed:
        after = f" after dropping {dropped:,} with missing values" if dropped else ""
        raise InputError(
            f"Too few rows: the data have {count:,}{after}, and at least {needed} are needed{why}."
        )


@dataclass(frozen=True)
class Design:
    """How the columns of a table become the arrays of a regression.

    Attributes
    ----------
    formula
        The formula of the mean, as it was given, with any `.` spelt out.
    response
        The response, such as "y" or "log(y)".
    weights
        The column of weights, if there is one.
    mean, sigma, shape
        The sides. Most models have no `shape`.
    kinds
        Whether each used column held a "number", a "date", a "truth" value or "text".
    state
        What center(), scale() and poly() learnt.
    structure
        The clusters, the time and the units of dependent rows.

    Examples
    --------
    >>> design, arrays = Design.learn("y ~ log(x)", {"x": [1, 2, 4, 8], "y": [3, 1, 4, 1]})
    >>> design.mean.names
    ('Intercept', 'log(x)')
    >>> design.apply({"x": [1]}).mean.linear.tolist()
    [[1.0, 0.0]]
    """

    formula: str
    weights: str | None
    mean: Side
    sigma: Side
    kinds: Mapping[str, str] = field(hash=False)
    state: dict[str, State] = field(hash=False, repr=False)
    _response: Expression = field(repr=False)
    structure: Structure = field(default=Structure())
    shape: Side | None = None

    @property
    def sides(self) -> dict[str, Side]:
        return {"mean": self.mean, "sigma": self.sigma} | ({"shape": self.shape} if self.shape else {})

    @property
    def _terms(self) -> list[Terms]:
        return [side.parsed for side in self.sides.values()]

    @property
    def response(self) -> str:
        return self._response.label

    def transform(self) -> Transform:
        """From the response's column to the response, refusing one that cannot be undone."""
        return Transform.of(self._response, self.state)

    @property
    def source_columns(self) -> list[str]:
        """The covariates' columns, without those that lag() and diff() make."""
        lags = lags_of(self._response, self._terms)
        return [name for side in self.sides.values() for name in side.columns if name not in lags]

    @classmethod
    def learn(
        cls,
        formula: str,
        data: Any,
        *,
        sigma: str | None = None,
        weights: str | None = None,
        missing: str = "raise",
        read: ReadOptions | None = None,
        cluster: str | Sequence[str] | None = None,
        time: str | None = None,
        shape: str | None = None,
    ) -> tuple["Design", Arrays]:
        """Learn categories and transforms from `data`, check it, and build its arrays.

        Parameters
        ----------
        formula
            The response and the terms of the mean.
        data
            A data frame, a mapping of arrays, or a path; or a `Group` of a table.
        sigma
            The terms of log sigma. None builds them from the mean's covariates.
        weights
            The name of a column of positive weights.
        missing
            "raise", or "drop" to drop rows with a missing or infinite value in a used column.
        read
            What an ambiguous file does not show.
        cluster, time
            The columns of dependent rows, as in `regress`.
        shape
            The terms of the errors' skew and tails.
        """
        if not isinstance(missing, str) or missing not in ("raise", "drop"):
            raise InputError(f"missing must be 'raise' or 'drop', not {missing!r}.")
        if not isinstance(weights, str | None):
            raise InputError(f"weights must be the name of a column, not {type(weights).__name__}.")
        data, categories = data if isinstance(data, Group) else (data, None)
        cluster = cluster_names(cluster)
        formula = spelt_out(formula, data, read, [weights, *cluster, time])
        response, written = parse_sides(formula, sigma, shape)
        mean_terms, sides = written["mean"], list(written.values())
        for terms in sides:
            terms.check_removals()
            if set(response.columns) <= set(terms.columns + terms.group_columns):
                raise InputError(
                    f"The response {response.label!r} cannot also be a covariate in {terms.text!r}."
                )
        roles, lags = column_roles(response, weights, sides), lags_of(response, sides)
        if lags and time is None:
            raise InputError(
                f"{next(iter(lags))} needs the rows' order: name their column of times with time=."
            )
        if len(cluster) > 1 and any(grouping.is_random for grouping in mean_terms.groupings):
            raise InputError("Random intercepts cannot be combined with two ways of clustering. Keep one.")
        whole = load(data, source_roles(roles, lags, cluster, time), read)
        advice, placing = ' Fill those cells, or drop their rows with missing="drop".', [*cluster, time]
        # A row that lacks other values may still be another's earlier period.
        table = whole.complete(missing, advice, [*placing, *mean_terms.group_columns] if lags else None)
        _check_rows(len(table.labels), len(whole.labels) - len(table.labels), FEWEST_ROWS)
        structure, placed = Structure.learn(table, cluster, time, mean_terms.groupings), len(table.labels)
        table = with_lags(table, lags, structure).only([*roles, *placing]) if lags else table
        if lags and len(table.labels) < FEWEST_ROWS:
            raise InputError(
                f"Too few rows have the earlier periods of {listing(list(lags))}. One period is a step of "
                f"{structure.period:g} in {time!r}, and a longer step is a gap. To ignore gaps, number "
                "the periods."
            )
        first_rows, table = placed - len(table.labels), table.complete(missing, advice) if lags else table
        dropped = len(whole.labels) - len(table.labels) - first_rows
        _check_rows(len(table.labels), dropped, FEWEST_ROWS)
        evaluate = Evaluator(table, {}, learning=True, categories=categories)
        learnt = {part: Side.learn(terms, evaluate) for part, terms in written.items()}
        if sigma is None:
            learnt["sigma"] = Side.learn(parse_sigma(default_sigma(learnt["mean"], evaluate)), evaluate)
        identified = without_empty_cells if categories is None else within_group
        learnt = {part: identified(side, evaluate) for part, side in learnt.items()}
        kinds = {name: table.kind(name) for name in table.columns}
        for name in (*(response.columns if response.is_column else ()), weights):
            if name is not None and kinds[name] == "date":
                raise InputError(f"Column {name!r} holds dates, but must hold numbers.")
        design = cls(
            formula,
            weights,
            learnt["mean"],
            learnt["sigma"],
            kinds,
            evaluate.state,
            response,
            structure,
            learnt.get("shape"),
        )
        arrays = design._arrays(evaluate, PARTS, dropped)._replace(first_rows=first_rows)
        check_data(design, arrays)
        return design, arrays

    def apply(
        self, new: Any, *, parts: Collection[str] = ("mean", "sigma"), read: ReadOptions | None = None
    ) -> Arrays:
        """Build the arrays of new rows, refusing missing values and unseen categories.

        Parameters
        ----------
        new
            A data frame, a mapping of arrays, or a path, with the columns that `parts` use.
        parts
            Any of "y", "weights", "mean", "sigma" and "shape".
        read
            What an ambiguous file does not show.
        """
        return self._arrays(self.evaluator(new, parts, read), parts, 0)

    def arrays_of(self, table: Table) -> Arrays:
        """Every part, for complete columns that were read as the fitted ones were."""
        return self._arrays(Evaluator(table, self.state, learning=False), PARTS, 0)

    def table(
        self, new: Any, *, parts: Collection[str] = ("mean", "sigma"), read: ReadOptions | None = None
    ) -> pd.DataFrame:
        """Read and check new rows once, so that `apply` is cheap on each slice of the result."""
        evaluate = self.evaluator(new, parts, read)
        for part, side in self.sides.items():
            if part in parts:
                side.codes(evaluate)
                side.group_codes(evaluate.table)
        return evaluate.table.frame()

    def evaluator(self, new: Any, parts: Collection[str], read: ReadOptions | None = None) -> Evaluator:
        """For the columns of `new` that these parts use, read as the fitted ones were."""
        if unknown := set(parts) - set(PARTS):
            raise InputError(f"parts are {listing(PARTS)}, not {listing(sorted(unknown))}.")
        used = {
            "y": self._response.columns,
            "weights": () if self.weights is None else (self.weights,),
        } | {part: side.columns for part, side in self.sides.items()}
        declared = column_roles(self._response, self.weights, self._terms)
        roles: dict[str, Role] = {}
        for name in (name for part in PARTS if part in parts for name in used.get(part, ())):
            as_text = self.kinds[name] != "date" and declared[name] == "text"
            as_text |= self.kinds[name] in ("text", "truth") and declared[name] == "any"
            roles[name] = "text" if as_text else "numeric"
        table = self._load(new, roles, read).complete()
        for name, role in roles.items():
            was, now = self.kinds[name], table.kind(name)
            if role == "numeric" and len(table.labels) and (was == "date") != (now == "date"):
                raise InputError(
                    f"Column {name!r} held {was}s when the model was fitted, but now holds {now}s."
                )
        return Evaluator(table, self.state, learning=False)

    def _load(self, new: Any, roles: dict[str, Role], read: ReadOptions | None) -> Table:
        """A lag is read from a column under its own name, or else computed from the new rows' own periods."""
        every = lags_of(self._response, self._terms)
        if not (lags := lags_in(Expression.check(every[name], name) for name in roles if name in every)):
            return load(new, roles, read)
        with contextlib.suppress(InputError):
            return load(new, roles, read)
        unit, time = self.structure.unit, self.structure.time
        whole = load(new, source_roles(roles, lags, unit, time), read)
        table = with_lags(whole.complete(among=[*unit, time]), lags, self.structure).only(roles)
        if count := len(whole.labels) - len(table.labels):
            advice = f"To give earlier values, add {listing([n for n in lags if n in roles])}."
            if not len(table.labels):
                raise InputError(f"No row has the earlier periods that lag() or diff() needs. {advice}")
            warn(f"{lacking(count)} {advice}", DataWarning)
        return table

    def _arrays(self, evaluate: Evaluator, parts: Collection[str], dropped: int) -> Arrays:
        table, weights = evaluate.table, None
        if "weights" in parts and self.weights is not None:
            weights = table.numbers(self.weights)
            if (bad := weights <= 0).any():
                raise InputError(
                    f"The weights {self.weights!r} must be positive, but are zero or negative in "
                    f"{table.rows.describe(bad)}. Drop those rows."
                )
        return Arrays(
            y=evaluate(self._response) if "y" in parts else None,
            weights=weights,
            mean=self.mean.arrays(evaluate) if "mean" in parts else None,
            sigma=self.sigma.arrays(evaluate) if "sigma" in parts else None,
            frame=table.frame(),
            dropped=dropped,
            shape=self.shape.arrays(evaluate) if self.shape and "shape" in parts else None,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return everything that was learnt, as plain JSON values."""
        sides = self.sides
        return {
            "formula": self.formula,
            "sigma": self.sigma.text,
            "shape": self.shape and self.shape.text,
            "weights": self.weights,
            "kinds": dict(self.kinds),
            "state": {text: list(values) for text, values in self.state.items()},
            "levels": {
                part: {text: list(levels) for text, levels in side.levels.items()}
                for part, side in sides.items()
            },
            "subsets": {part: side.subset._asdict() for part, side in sides.items() if side.subset},
            "groups": [labels.tolist() for labels in self.mean.groups],
            "structure": self.structure._asdict(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Design":
        """Restore the result of `to_dict`. Its formulas are checked again, as if they were typed."""
        try:
            response, written = parse_sides(saved["formula"], saved["sigma"], saved.get("shape"))
            kinds, weights = dict(saved["kinds"]), saved["weights"]
            for name in column_roles(response, weights, written.values()):
                kinds[name]
            structure = Structure.from_dict(saved["structure"]) if "structure" in saved else Structure()
            state = {text: [float(value) for value in values] for text, values in saved["state"].items()}
            subsets = {part: Subset(**fields) for part, fields in saved.get("subsets", {}).items()}
            mean, sigma, *shape = sides = [
                Side(
                    terms,
                    saved["levels"][part],
                    subsets.get(part),
                    [saved["groups"][i] for i in range(len(terms.groupings))],
                )
                for part, terms in written.items()
            ]
            sizes = {f.text: 2 * f.degree + 1 for side in sides for f in side.parsed.factors if f.degree}
            for text, values in state.items():
                if len(values) != sizes.get(text, 2) or not all(map(math.isfinite, values)):
                    raise KeyError(text)
            for side in sides:
                for factor in side.parsed.factors:
                    if factor.categorical or (factor.is_column and kinds[factor.label] in ("text", "truth")):
                        side.levels[factor.text][0 if side.subset else 1]
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The saved design is damaged or incomplete ({error!r}).") from error
        return cls(saved["formula"], weights, mean, sigma, kinds, state, response, structure, *shape)
