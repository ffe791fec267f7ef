"""Arithmetic on columns: parsed to a syntax tree, checked against a whitelist, and never run as Python."""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs import limits
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.names import listing, shorten, suggestion
from bhsplines.inputs.table import Table
from bhsplines.inputs.transforms import ELEMENTWISE, LAGGED, LEARNT, State

_NAME = r"[^\W\d][\w.\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e]*"
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>{_NAME})|(?P<quoted>`[^`]+`)"
    r"""|(?P<string>'[^']*'|"[^"]*")|(?P<symbol>\*\*|//|[<>=!]=|\S)"""
)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_CONSTANTS = {"np.pi": math.pi, "np.e": math.e}
_TERM_FUNCTIONS = ("s", "te", "C", "poly")
_IN_R = dict.fromkeys(["factor", "as.factor"], "C") | dict.fromkeys(["pb", "ps", "cs", "bs", "ns"], "s")
_TRUTH = ("True", "False", "TRUE", "FALSE")
_LOGIC = {
    ("|", "or"): "for either of two conditions, write I((a > 0) + (b > 0) > 0)",
    ("&", "and"): "for both of two conditions, write I((a > 0) * (b > 0))",
    ("in",): "for any of some categories, write I((g == 'a') + (g == 'b'))",
    ("!", "not"): "for the opposite of a condition, write I(1 - (a > 0))",
}


class Undefined(InputError):
    """A term has no finite value at some rows."""

    def __init__(self, message: str, term: str = "") -> None:
        super().__init__(message)
        self.term = term


class Token(NamedTuple):
    """One word, number or symbol of a formula, and where it starts."""

    kind: str
    text: str
    start: int


class _Text(str):
    """A quoted text, which is spelt back as it was written, with no escapes."""

    def __repr__(self) -> str:
        return f'"{self}"' if "'" in self else f"'{self}'"


def tokenize(text: str) -> list[Token]:
    """Split formula text into tokens."""
    return [Token(str(match.lastgroup), match.group(), match.start()) for match in _TOKEN.finditer(text)]


def quote(name: str) -> str:
    """Spell a column's name as a formula needs it."""
    return name if re.fullmatch(_NAME, name) and name not in _CONSTANTS else f"`{name}`"


def parse(tokens: Sequence[Token], written: str) -> ast.expr:
    """Parse tokens to a tree whose names are spelt as in the formula, back-quotes included."""
    limits.check_limit(
        len(tokens), limits.EXPRESSION_TOKENS, f"symbols in {shorten(written)!r}", "Compute it as a column."
    )
    # Python's parser sees only placeholders, so that a column may be called `class` or Sepal.Length.
    words, texts = [], [token.text for token in tokens]
    advice = next((f"; {how}" for signs, how in _LOGIC.items() if any(sign in texts for sign in signs)), "")
    for i, token in enumerate(tokens):
        if token.text in _TRUTH and {"==", "!="} & set(texts[max(i - 1, 0) : i + 2]):
            raise refusal(written, f"use the column by itself, or put the value in quotes: '{token.text}'")
        if token.kind == "symbol" and token.text not in "+ - * ** ^ / // % ( ) , = < <= > >= == !=".split():  # noqa: SIM905
            raise refusal(written, f"{token.text!r} is not allowed in it{advice}")
        words.append(token.text.replace("^", "**") if token.kind == "symbol" else f"_{i}")
    try:
        tree = ast.parse(" ".join(words), mode="eval").body
    except SyntaxError:
        raise refusal(written, f"it is not a valid expression{advice}") from None

    class Restore(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            kind, text, _ = tokens[int(node.id[1:])]
            if kind == "string":
                return ast.Constant(_Text(text[1:-1]))
            if kind != "number":
                return ast.Name(quote(text[1:-1]) if kind == "quoted" else text)
            if not math.isfinite(float(text)) or len(text) > 100:
                raise refusal(written, "a number in it is too large")
            return ast.Constant(int(text) if text.isdigit() else float(text))

        def visit_keyword(self, node: ast.keyword) -> ast.keyword:
            return ast.keyword(node.arg and tokens[int(node.arg[1:])].text, self.visit(node.value))

    return Restore().visit(tree)


def refusal(written: str, reason: str) -> InputError:
    """Build the error for a term that the formula language does not allow."""
    return InputError(f"Cannot use {shorten(written)!r} in a formula: {reason}" + "." * (reason[-1] != "?"))


def spell(node: ast.AST) -> str:
    """Return the canonical text of a checked tree."""
    return re.sub(
        r"""(`[^`]*`|'[^']*'|"[^"]*")| \*\* """, lambda match: match.group(1) or "**", ast.unparse(node)
    )


def function_name(node: ast.AST) -> str | None:
    """Return the name of the function that `node` calls, if it is a call."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return re.sub(r"^(np|numpy)\.", "", node.func.id)
    return None


def _operands(node: ast.AST) -> tuple[Callable[..., Any] | None, list[ast.expr]]:
    match node:
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS.get(type(op)), [left, right]
        case ast.UnaryOp(sign, operand):
            return _OPERATORS.get(type(sign)), [operand]
    return None, []


def _with_text(node: ast.AST) -> tuple[str, str, bool] | None:
    """For a comparison of a column with a text: the column, the text, and whether the column comes first."""
    match node:
        case ast.Compare(ast.Name(name), [_], [ast.Constant(str(text))]):
            return name.strip("`"), str(text), True
        case ast.Compare(ast.Constant(str(text)), [_], [ast.Name(name)]):
            return name.strip("`"), str(text), False
    return None


def _is_equality(node: Any) -> bool:
    return isinstance(node.ops[0], ast.Eq | ast.NotEq)


def _columns(node: ast.expr, written: str) -> list[str]:
    """Check `node` against the whitelist, and list the columns that it uses."""
    if compared := _with_text(node):
        return [compared[0]]
    if isinstance(node, ast.Name):
        return [] if node.id in _CONSTANTS else [node.id.strip("`")]
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return []
    operator, operands = _operands(node)
    if isinstance(node, ast.Call) and (name := function_name(node)):
        if name in _TERM_FUNCTIONS:
            raise refusal(written, f"{name}() cannot stand inside another function, or as the response")
        if name == "offset":
            raise refusal(written, "offset() is a term of the mean, and stands by itself")
        if name in LAGGED:
            return _lag_column(node, written)
        if name not in ELEMENTWISE and name not in LEARNT:
            known = [*_TERM_FUNCTIONS, *ELEMENTWISE, *LEARNT, *LAGGED]
            hint = suggestion(_IN_R.get(name, name), known)
            raise refusal(
                written,
                f"{shorten(name)!r} is not one of the functions {', '.join(known)}" + (hint and f".{hint}"),
            )
        count = getattr(ELEMENTWISE.get(name), "nin", 1)
        if len(node.args) != count or node.keywords:
            raise refusal(written, f"{name}() takes {'one argument' if count == 1 else 'two arguments'}")
        operands = node.args
    elif operator is None:
        raise refusal(written, "only columns, numbers, arithmetic and the listed functions are allowed")
    return [column for operand in operands for column in _columns(operand, written)]


def lag_steps(call: ast.Call) -> Any:
    """How many periods back lag() or diff() looks; None unless that is written rightly."""
    extra = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    if not call.args or len(extra) > 1 or any(keyword.arg != "k" for keyword in call.keywords):
        return None
    steps = literal(extra[0]) if extra else 1
    return int(steps) if type(steps) in (int, float) and steps in range(1, limits.LAG + 1) else None


def _lag_column(call: ast.Call, written: str) -> list[str]:
    name = function_name(call)
    if lag_steps(call) is None or not _columns(call.args[0], written):
        raise refusal(written, f"write {name}(column) or {name}(column, k), with k from 1 to {limits.LAG:,}")
    if inner := next((found for node in ast.walk(call) if (found := function_name(node)) in LEARNT), None):
        raise refusal(written, f"put {inner}() outside {name}()")
    return [spell(call)]


@dataclass(frozen=True)
class Expression:
    """A checked expression of at least one column."""

    text: str
    columns: tuple[str, ...]
    tree: ast.expr = field(compare=False, repr=False)

    @classmethod
    def check(cls, tree: ast.expr, written: str) -> "Expression":
        """Accept `tree` if all of it is on the whitelist; `written` is the term to quote otherwise."""
        columns = tuple(dict.fromkeys(_columns(tree, written)))
        if not columns:
            raise refusal(written, "it uses no column")
        return cls(spell(tree), columns, tree)

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        """Return the expression that is just the column `name`."""
        return cls(quote(name), (name,), ast.Name(quote(name)))

    @property
    def is_column(self) -> bool:
        """Whether this is a bare column."""
        return isinstance(self.tree, ast.Name)

    @property
    def tested_categories(self) -> list[tuple[str, str]]:
        """The column and the category of each test such as g == 'a'."""
        found = ((_with_text(node), node) for node in ast.walk(self.tree))
        return [
            (one[0], label_of(one[1]))
            for one, node in found
            if one and one[0] in self.columns and _is_equality(node)
        ]

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns that it tests for a category."""
        return tuple(name for name, _ in self.tested_categories)

    @property
    def is_step(self) -> bool:
        """Whether it is a comparison or a rounding, whose slope is zero wherever it has one."""
        node = self.tree.args[0] if function_name(self.tree) == "I" else self.tree  # type: ignore[attr-defined]
        is_whole = isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv)
        return is_whole or isinstance(node, ast.Compare) or function_name(node) in ("floor", "ceil", "sign")

    @property
    def label(self) -> str:
        """The text, without the back-quotes of a bare column."""
        return self.columns[0] if self.is_column else self.text


class Evaluator:
    """Evaluates expressions on one table, each once.

    Parameters
    ----------
    table
        Columns without missing values.
    state
        What transforms have learnt, by the text of the call.
    learning
        Whether a transform that is not in `state` may learn from `table`, and add itself.
    categories
        If `table` is a group of a longer one, the categories of each variable there.
    """

    def __init__(
        self,
        table: Table,
        state: dict[str, State],
        *,
        learning: bool,
        categories: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.categories = categories
        self.table = table
        self.state = state
        self.learning = learning
        self._values: dict[str, np.ndarray] = {}

    def __call__(self, expression: Expression) -> np.ndarray:
        """Return the finite float64 values of `expression`."""
        if expression.text not in self._values:
            values = self.unchecked(expression)
            if not expression.is_column:
                self.check_finite(values, expression.text, expression.columns)
            self._values[expression.text] = values
        return self._values[expression.text]

    def unchecked(self, expression: Expression) -> np.ndarray:
        """Return its values, which are NaN where a cell is missing."""
        with np.errstate(all="ignore"):
            return self._evaluate(expression.tree)

    def check_finite(self, values: np.ndarray, text: str, columns: Sequence[str]) -> None:
        """Refuse `values` that are not all finite, quoting the cells that they come from."""
        if not (good := np.isfinite(values)).all():
            at = good.argmin()
            cells = " and ".join(f"{name} is {self.table.columns[name][at]}" for name in columns)
            raise Undefined(
                f"{text} is undefined or infinite in {self.table.rows.describe(~good)}; in the first, "
                f"{cells}. Drop those rows or change the term.",
                text,
            )

    def learnt(self, text: str, learn: Callable[[], State]) -> State:
        """Return the state of the transform spelt `text`."""
        if self.learning and text not in self.state:
            self.state[text] = learn()
        if text not in self.state:
            raise InputError(f"The saved design lacks what {text} learnt from the data. Fit it again.")
        return self.state[text]

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, ast.Constant):
            return np.asarray(node.value, dtype=np.float64)  # so that 9**9**9 overflows at once
        if isinstance(node, ast.Name):
            return _CONSTANTS[node.id] if node.id in _CONSTANTS else self.table.numbers(node.id.strip("`"))
        if compared := _with_text(node):
            return self._compare_with_text(node, *compared)
        name = function_name(node) or ""
        if name in LAGGED:
            return self.table.numbers(spell(node))
        if name in LEARNT:
            x = self._evaluate(node.args[0])
            if self.learning and np.ndim(x) and not np.isfinite(x).all():
                return x  # so that only the rows at fault are reported
            centre, spread = self.learnt(spell(node), lambda: LEARNT[name](x))
            return (x - centre) / spread
        function: Any
        function, operands = (ELEMENTWISE[name], node.args) if name else _operands(node)
        arguments = [self._evaluate(operand) for operand in operands]
        values = function(*arguments)
        if isinstance(node, ast.Compare):  # a comparison must not hide an undefined value
            return np.where(np.isnan(arguments[0]) | np.isnan(arguments[1]), np.nan, values)
        return values

    def _compare_with_text(self, node: ast.Compare, name: str, text: str, is_first: bool) -> np.ndarray:
        column = self.table.columns[name]
        if _is_equality(node):
            codes, distinct = pd.factorize(column)
            labels = list(map(label_of, distinct))
            if self.learning and self.categories is None and label_of(text) not in labels:
                raise InputError(
                    f"{spell(node)}: no row of {name!r} is {shorten(text)!r}.{suggestion(text, labels)} "
                    f"Its categories are {listing(sorted(labels), 20)}."
                )
            operands = [(np.array([*labels, None]) == label_of(text))[codes], True]
        else:
            day = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
            if self.table.kind(name) != "date" or pd.isna(day):
                raise refusal(
                    spell(node), "< and > compare numbers, or a column of dates with one such as '2020-01-31'"
                )
            operands = [column, day.to_datetime64()][:: 1 if is_first else -1]
        return np.where(pd.isna(column), np.nan, _OPERATORS[type(node.ops[0])](*operands))


def literal(node: ast.expr) -> Any:
    """Return the value of a text, truth value or arithmetic on numbers, or None for anything else."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return {"True": True, "False": False, **_CONSTANTS}.get(node.id)
    operator, operands = _operands(node)
    values = [literal(operand) for operand in operands]
    if operator is None or not all(isinstance(value, int | float) for value in values):
        return None
    with np.errstate(all="ignore"):
        return float(operator(*np.array(values, dtype=np.float64)))
