"""Tests of equations in the coefficients, from their draws."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, fdtri, stdtr, stdtrit

from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs.empty_cells import without_empty_cells
from bhsplines.inputs.expressions import Evaluator, Expression, Token, parse, tokenize
from bhsplines.inputs.groups import in_terms_of
from bhsplines.inputs.names import Rows, listing, shorten, suggestion
from bhsplines.inputs.sides import Side
from bhsplines.inputs.table import Table
from bhsplines.priors.links import LogLink
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.draws import Estimate
from bhsplines.results.marginals import intervals
from bhsplines.samplers.blocks.ridge import generalised_root

FEWEST_BEYOND = 20  # draws on the far side of zero, whose count then has a relative error of a fifth


def coefficients(fit: Estimate, part: str) -> tuple[list[str], np.ndarray]:
    """The names and the draws (chain, draw, coefficient) of the mean's summary, or of sigma's."""
    side, draws = fit.design.sides[part], fit.draws
    if part == "mean":
        return list(side.names), draws.mean.linear
    if not side.parsed.by_category:
        return list(side.names[1:]), draws.eta.linear[..., 1:]
    # The same model, with the intercept shared out among the categories.
    evaluate = fit.design.evaluator(fit.data, (part,))
    own = without_empty_cells(side.without_intercept(), evaluate)
    gamma = draws.eta.linear + np.eye(len(side.names))[0] * np.log(draws.unit) * isinstance(
        draws.link, LogLink
    )
    return list(own.names), gamma @ in_terms_of(own.arrays(evaluate).linear, side.arrays(evaluate).linear).T


def degrees_of_freedom(fit: Estimate) -> float:
    dependence = Dependence.of(fit.design.structure, fit.data)
    return np.inf if dependence is None else dependence.df


def of_whole_terms(equations: Any, side: Side, names: Sequence[str]) -> Any:
    """With the name of a term, such as a factor, replaced by an equation for each of its coefficients."""

    def spelt_out(text: Any) -> list:
        label = text.strip() if isinstance(text, str) else ""
        own = [side.names[i] for i in side.terms.get(label, side.terms.get(label.replace("`", ""), ()))]
        return [text] if not own or label in names else [f"{name} = 0" for name in own]

    if isinstance(equations, list | tuple):
        return [one for text in equations for one in spelt_out(text)]
    return equations if (found := spelt_out(equations))[0] is equations else found


def judge(
    equations: str | Sequence[str], names: Sequence[str], draws: np.ndarray, df: float, prob: float
) -> pd.DataFrame:
    """For draws (draw, coefficient) whose tails are those of a t law with `df` degrees of freedom."""
    texts = [equations] if isinstance(equations, str) else equations
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(
            f"A hypothesis is text such as 'educ = 2 * exper', or a list of such; got {equations!r:.80}."
        )
    gaps = np.array([_left_less_right(text, names, draws) for text in texts])
    table = intervals(gaps, pd.Index(texts, name="hypothesis"), prob).assign(p=p_values(gaps, df))
    if not isinstance(equations, str):
        table.attrs["joint_p"] = _joint_p(gaps, df)
    return table


def p_values(draws: np.ndarray, df: float) -> np.ndarray:
    """Twice the posterior probability of the other sign, for each row of (quantity, draw).

    It is under 0.05 just where the 95% interval leaves out zero. Where too few draws reach zero, the
    tail goes on from the last that can be trusted, as a t law's does.
    """
    away = np.sort(draws * np.where(np.median(draws, 1, keepdims=True) < 0, -1, 1), axis=1)
    shares = np.linspace(0, 1, draws.shape[1])
    last = min(FEWEST_BEYOND, len(shares) // 4)
    middle, edge = np.median(away, 1), away[:, last]
    counted = np.array([np.interp(0, row, shares) for row in away])
    with np.errstate(all="ignore"):
        beyond = stdtr(df, stdtrit(df, shares[last]) * middle / (middle - edge))
    return np.minimum(2 * np.where(edge > 0, beyond, counted), 1.0)


def _joint_p(gaps: np.ndarray, df: float) -> float:
    """Wald's test; with dependent rows Hotelling's, which allows for a covariance from few clusters."""
    centre = gaps.mean(1)
    root = generalised_root(np.atleast_2d(np.cov(gaps)))
    distance, rank = np.sum((centre @ root) ** 2), root.shape[1]
    if rank == 1:
        return float(p_values(gaps, df).min())
    if np.isinf(df):
        return float(chdtrc(rank, distance))
    if rank > df:
        warn(f"{rank} equations cannot be tested together on {df:.0f} degrees of freedom.", DataWarning)
        return np.nan
    # The draws' covariance holds their t tails. The median of their distances takes those out again.
    typical = np.median(np.sum(((gaps.T - centre) @ root) ** 2, axis=1))
    return float(fdtrc(rank, df - rank + 1, distance / typical * fdtri(rank, df, 0.5) * (df - rank + 1) / df))


def _any_spelling(name: str) -> str:
    """A pattern for a coefficient's name. In a call, spaces, ^ or **, and the kind of quotes are free."""

    def pattern(token: Token) -> str:
        if token.kind == "string":
            return f"['\"]{re.escape(token.text[1:-1])}['\"]"
        return r"(?:\*\*|\^)" if token.text == "**" else re.escape(token.text)

    return r"\s*".join(map(pattern, tokenize(name))) if "(" in name else re.escape(name)


def _marked(text: str, names: Sequence[str]) -> str:
    """With each coefficient's name as one token, so that log(x) and g[T.b] need no back-quotes."""
    exact = {spelling: i for i, name in enumerate(names) for spelling in (name, f"`{name}`")}
    order = sorted(range(len(names)), key=lambda i: -len(names[i]))
    either = "|".join(f"(`{own}`|{own})" for own in (_any_spelling(names[i]) for i in order)) or "(?!)"
    return re.sub(
        rf"(?<![\w.`:])(?:{either})(?![\w.`:(\[])|`[^`]*`",
        lambda found: (
            f"`\0{exact.get(found[0], order[found.lastindex - 1])}`" if found.lastindex else found[0]
        ),
        text,
    )


def _left_less_right(text: str, names: Sequence[str], draws: np.ndarray) -> np.ndarray:
    tokens = tokenize(_marked(text, names))
    if sign := next((token.text for token in tokens if token.text in ("<", ">", "<=", ">=", "!=")), None):
        raise InputError(
            f"{shorten(text)!r} must be an equation: write = for {sign}. The sign of its `mean` then "
            "gives the likelier side, and p / 2 is the probability of the other."
        )
    cuts = [i for i, token in enumerate(tokens) if token.text in ("=", "==")]
    if len(cuts) > 1:
        raise InputError(f"{shorten(text)!r} must be one equation. Give several as a list.")
    columns = {f"\0{i}": column for i, column in enumerate(draws.T)}
    for token, after in zip(tokens, [*tokens[1:], None], strict=False):
        name, is_call = token.text.strip("`"), after is not None and after.text == "("
        if token.kind in ("name", "quoted") and not is_call and name not in columns:
            raise InputError(
                f"{shorten(text)!r} names {shorten(name)!r}, which is not a coefficient."
                f"{suggestion(name, names)} The coefficients are {listing(names, 20)}."
            )
    left, right = (tokens[: cuts[0]], tokens[cuts[0] + 1 :]) if cuts else (tokens, tokenize("0"))
    expression = Expression.check(ast.BinOp(parse(left, text), ast.Sub(), parse(right, text)), text)
    labels = pd.RangeIndex(len(draws))
    gap = Evaluator(Table(columns, labels, Rows(labels)), {}, learning=True).unchecked(expression)
    if not np.isfinite(gap).all():
        raise InputError(f"{shorten(text)!r} is undefined at some draws of the coefficients.")
    if not np.ptp(gap):
        raise InputError(
            f"{shorten(text)!r} does not depend on the coefficients, so there is nothing to test."
        )
    return gap
