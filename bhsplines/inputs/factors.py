"""The atoms of a formula: columns, functions of them, C(), shrink(), poly(), s() and te()."""

import ast
import math
from dataclasses import dataclass, field, replace
from typing import Any

from bhsplines.inputs import limits
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.expressions import Expression, function_name, literal, refusal, spell

_LARGEST_OPTION = {"max_level": 10_000, "level": 10_000, "order": 10}  # priors check their own limits


@dataclass(frozen=True)
class Factor:
    """One variable of a linear term."""

    text: str
    expression: Expression
    categorical: bool = False  # declared so by C(); a column of text is categorical without it
    reference: str | None = None
    degree: int | None = None  # of poly()
    shrunk: str = ""  # for shrink(), the label of the variable inside it

    @classmethod
    def of(cls, expression: Expression) -> "Factor":
        """Return the factor that is just `expression`."""
        return cls(expression.text, expression)

    @property
    def is_column(self) -> bool:
        """Whether this is a bare column, which its cells make numeric or categorical."""
        return self.text == self.expression.text and self.expression.is_column

    @property
    def label(self) -> str:
        """The name that coefficients are given."""
        return self.expression.label if self.is_column else self.shrunk or self.text


@dataclass(frozen=True)
class WrittenSmooth:
    """One s() or te() as it is written, before `by` is expanded."""

    function: str
    covariates: tuple[Expression, ...]
    by: Factor | None = None
    options: tuple[tuple[str, float | int], ...] = field(default=(), compare=False)

    def spell(self, *, by: bool = True, options: bool = True) -> str:
        """Return the term as formula text, with or without its keywords."""
        arguments = [covariate.text for covariate in self.covariates]
        arguments += [f"by={self.by.text}"] if by and self.by else []
        arguments += [f"{key}={value!r}" for key, value in self.options if options]
        return f"{self.function}({', '.join(arguments)})"

    @property
    def text(self) -> str:
        """The term as formula text."""
        return self.spell()


def read_atom(tree: ast.expr, written: str) -> Factor | WrittenSmooth:
    """Check the tree of one atom; `written` is the text to quote if it is refused."""
    name = function_name(tree)
    if isinstance(tree, ast.Call) and name in ("s", "te", "C", "poly"):
        keywords = {str(keyword.arg): keyword.value for keyword in tree.keywords}
        if not tree.args or len(keywords) < len(tree.keywords):
            raise refusal(written, f"{name}() needs a covariate, and takes each keyword once")
        if name in ("s", "te"):
            return _smooth(name, tree.args, keywords, written)
        return (_category if name == "C" else _polynomial)(tree, keywords, written)
    if isinstance(tree, ast.Call) and name == "shrink":
        inner = read_atom(tree.args[0], written) if len(tree.args) == 1 and not tree.keywords else None
        if not isinstance(inner, Factor) or not (inner.is_column or inner.categorical) or inner.shrunk:
            raise refusal(written, "write shrink(column) or shrink(C(column))")
        return replace(inner, text=f"shrink({inner.text})", categorical=True, shrunk=inner.label)
    return Factor.of(Expression.check(tree, written))


def _whole(value: Any, largest: int) -> bool:
    return type(value) in (int, float) and 1 <= value <= largest and value == int(value)


def _category(call: ast.Call, keywords: dict[str, ast.expr], written: str) -> Factor:
    expression = Expression.check(call.args[0], written)
    extra = [*call.args[1:], *keywords.values()]
    if not extra:
        return Factor(f"C({expression.text})", expression, categorical=True)
    node = extra[0]
    if isinstance(node, ast.Call) and function_name(node) in ("Treatment", "contr.treatment"):
        extra += [*node.args, *(keyword.value for keyword in node.keywords)]
        extra.remove(node)
    reference = literal(extra[0]) if len(extra) == 1 else None
    if reference is None or not set(keywords) <= {"reference", "ref"} or extra == call.args[1:] == [node]:
        raise refusal(written, "write C(column) or C(column, reference='category')")
    return Factor(f"C({expression.text})", expression, categorical=True, reference=label_of(reference))


def _polynomial(call: ast.Call, keywords: dict[str, ast.expr], written: str) -> Factor:
    expression = Expression.check(call.args[0], written)
    extra = [*call.args[1:], *keywords.values()]
    degree = literal(extra[0]) if len(extra) == 1 and set(keywords) <= {"degree"} else None
    if degree is None or not _whole(degree, limits.POLYNOMIAL_DEGREE):
        raise refusal(
            written, f"write poly(column, degree), with a degree of 1 to {limits.POLYNOMIAL_DEGREE}"
        )
    return Factor(f"poly({spell(expression.tree)}, {int(degree)})", expression, degree=int(degree))


def _smooth(
    name: str, arguments: list[ast.expr], keywords: dict[str, ast.expr], written: str
) -> WrittenSmooth:
    covariates = tuple(Expression.check(argument, written) for argument in arguments)
    if name == "s" and len(covariates) > 1:
        raise refusal(written, "s() takes one covariate; use te() for a surface")
    if len(covariates) > limits.TENSOR_DIMENSION:
        raise refusal(written, f"the limit for te() is {limits.TENSOR_DIMENSION} covariates")
    if name == "te" and (len(covariates) < 2 or len(set(covariates)) < len(covariates)):
        raise refusal(written, "te() takes two or three different covariates; use s() for one")
    by = read_atom(keywords.pop("by"), written) if "by" in keywords else None
    if isinstance(by, WrittenSmooth) or (by and (by.degree or by.shrunk)):
        raise refusal(written, "by= takes one column, a function of columns, or C(column)")
    options: dict[str, float | int] = {}
    for key, node in keywords.items():
        value = literal(node)
        if key == "period" and name == "s":
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise refusal(written, "period must be a positive number")
            options[key] = float(value)
        elif key in _LARGEST_OPTION:
            if not _whole(value, _LARGEST_OPTION[key]):
                raise refusal(written, f"{key} must be a whole number from 1 to {_LARGEST_OPTION[key]:,}")
            options[key] = int(value)
        else:
            known = ["by", *_LARGEST_OPTION, *(["period"] if name == "s" else [])]
            raise refusal(written, f"{name}() has no option {key!r}; its options are {', '.join(known)}")
    if "level" in options and "max_level" in options:
        raise refusal(written, "give level, which fixes the level, or max_level, but not both")
    return WrittenSmooth(name, covariates, by, tuple(options.items()))
