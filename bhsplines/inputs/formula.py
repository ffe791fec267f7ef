"""The algebra of formulas: text to lists of terms."""

import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bhsplines.errors import InputError
from bhsplines.inputs import limits
from bhsplines.inputs.expressions import Expression, Token, parse, refusal, tokenize
from bhsplines.inputs.factors import Factor, WrittenSmooth, read_atom
from bhsplines.inputs.groupings import Grouping
from bhsplines.inputs.names import fold, shorten, suggestion

Interaction = tuple[Any, ...]  # the factors of an interaction, or one smooth
_Sum = dict[frozenset[Any], Interaction]  # terms in their written order; a:b and b:a share a key


@dataclass(frozen=True)
class Terms:
    """The right-hand side of a formula."""

    text: str
    intercept: bool
    linear: tuple[tuple[Factor, ...], ...]
    smooths: tuple[WrittenSmooth, ...]
    groupings: tuple[Grouping, ...] = ()  # the fixed effects, then the random intercepts
    offsets: tuple[Expression, ...] = ()
    by_category: bool = False  # sigma was written "0 + g": each category is reported with its own level
    not_removed: tuple[Interaction, ...] = ()  # written after a minus sign, but not among the terms before it

    @property
    def has_level(self) -> bool:
        """Whether an intercept or fixed effects carry the overall level."""
        return self.intercept or not all(grouping.is_random for grouping in self.groupings)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return (*(factor.expression for factor in self.factors), *self.covariates, *self.offsets)

    def check_removals(self, header: Collection[str] | None = None) -> None:
        """Refuse to remove a term that is not there, as the one that was meant would stay.

        A plain column that is no term may be named all the same, such as the weights. It must be in the
        table's `header`; without one, it must not be another spelling of a column in use.
        """
        texts = [_spelt(term) for term in (*self.linear, *((smooth,) for smooth in self.smooths))]
        for term in self.not_removed:
            known = texts
            if len(term) == 1 and isinstance(term[0], Factor) and term[0].is_column:
                name = term[0].label
                if header is None:
                    if name in self.columns or fold(name) not in map(fold, self.columns):
                        continue
                elif name in header:
                    continue
                known = list(self.columns if header is None else header)
            raise InputError(
                f"The formula removes {_spelt(term)!r}, which is not among its terms."
                f"{suggestion(_spelt(term), known)}"
            )

    def is_step_in(self, name: str) -> bool:
        """Whether the column acts, and only by steps."""
        return {one.is_step for one in self.expressions if name in one.columns} == {True}

    @property
    def group_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for grouping in self.groupings for name in grouping.columns))

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The distinct factors of the linear terms and of `by`."""
        by = [smooth.by for smooth in self.smooths if smooth.by]
        return tuple(dict.fromkeys([*(factor for term in self.linear for factor in term), *by]))

    @property
    def covariates(self) -> tuple[Expression, ...]:
        """The distinct covariates of the smooth terms."""
        return tuple(dict.fromkeys(item for smooth in self.smooths for item in smooth.covariates))

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the terms use."""
        return tuple(dict.fromkeys(name for expression in self.expressions for name in expression.columns))


def _spelt(term: Interaction) -> str:
    return ":".join(one.text for one in term)


class _Parser:
    """Recursive descent, from the loosest operator to the tightest: + and -, *, :, **."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [*tokenize(text), Token("end", "", len(text))]
        self.at = 0
        self.intercept = True
        self.random: list[Grouping] = []
        self.offsets: list[Expression] = []
        self.not_removed: list[Interaction] = []

    def accept(self, *symbols: str) -> str:
        token = self.tokens[self.at]
        if token.kind != "symbol" or token.text not in symbols:
            return ""
        self.at += 1
        return token.text

    def comes(self, *texts: str) -> bool:
        return tuple(token.text for token in self.tokens[self.at : self.at + len(texts)]) == texts

    def unexpected(self) -> InputError:
        token = self.tokens[self.at]
        if token.kind == "end":
            return refusal(self.text, "it ends where a term or a closing bracket is needed")
        advice = {
            "/": "put arithmetic inside I()",
            ".": "`.` is for the mean's formula; name each column",
            "|": "write (1 | group), as there are no random slopes, or end with one | and the fixed effects",
        }.get(token.text, "join terms with + - * : and put a name with spaces or signs in `back-quotes`")
        if token.kind == "number":
            advice = "put arithmetic inside I(), and a name that starts with a digit in `back-quotes`"
        return refusal(self.text, f"{shorten(self.text[token.start :])!r} is not expected; {advice}")

    def finish(self) -> None:
        if self.tokens[self.at].kind != "end":
            raise self.unexpected()

    def sum(self, depth: int) -> _Sum:
        limits.check_limit(depth, limits.NESTING, "nested brackets in the formula", "Simplify it.")
        total: _Sum = {}
        alone: set[frozenset[Any]] = set()
        sign = self.accept("+", "-") or "+"
        while sign:
            if sign == "+" and self.accept("-"):
                sign = "-"
            token = self.tokens[self.at]
            if depth == 0 and token.kind == "number" and token.text in ("0", "1"):
                self.intercept = (token.text == "1") == (sign == "+")
                self.at += 1
            elif depth == 0 and sign == "+" and self.comes("(", "1", "|"):
                self.at += 3
                self.random += self.groupings(is_random=True)
                if not self.accept(")"):
                    raise self.unexpected()
            elif depth == 0 and sign == "+" and self.comes("offset", "("):
                call, written = self.atom()
                if len(call.args) != 1 or call.keywords:
                    raise refusal(written, "offset() takes one argument")
                self.offsets.append(Expression.check(call.args[0], written))
            elif sign == "-":
                for key, term in self.product(depth).items():
                    if total.pop(key, None) is None:
                        self.not_removed.append(term)
                    alone.discard(key)
            else:
                terms = self.product(depth)
                if len(terms) == 1:
                    if alone & terms.keys():
                        written = self.text[token.start : self.tokens[self.at].start].strip()
                        raise refusal(self.text, f"the term {shorten(written)!r} is there twice")
                    alone.update(terms)
                total = self.union([*total.values(), *terms.values()])
            sign = self.accept("+", "-")
        return total

    def groupings(self, is_random: bool) -> list[Grouping]:
        """Columns joined by : or ^, whose groups are crossed, or by /, which nests each in those before."""
        found, columns, joint = [], list[str](), ":"
        while joint:
            atom = read_atom(*self.atom())
            if not (
                isinstance(atom, Factor) and atom.expression.is_column and not (atom.degree or atom.shrunk)
            ):
                raise refusal(self.text, f"groups are named by plain columns, unlike {atom.text}")
            columns.append(atom.expression.columns[0])
            if (joint := self.accept(":", "^", "/")) in ("/", ""):
                found.append(Grouping(tuple(dict.fromkeys(columns)), is_random))
        return found

    def fixed_effects(self) -> list[Grouping]:
        found = self.groupings(is_random=False) if self.accept("|") else []
        while found and self.accept("+"):
            found += self.groupings(is_random=False)
        return found

    def product(self, depth: int) -> _Sum:
        left = self.interaction(depth)
        while self.accept("*"):
            right = self.interaction(depth)
            left = self.union([*left.values(), *right.values(), *self.cross(left, right).values()])
        return left

    def interaction(self, depth: int) -> _Sum:
        left = self.power(depth)
        while self.accept(":"):
            left = self.cross(left, self.power(depth))
        return left

    def power(self, depth: int) -> _Sum:
        start = self.tokens[self.at].start
        if self.accept("("):
            base = self.sum(depth + 1)
            if not self.accept(")"):
                raise self.unexpected()
        else:
            base = self.union([(read_atom(*self.atom()),)])
        if not self.accept("**", "^"):
            return base
        token = self.tokens[self.at]
        written = self.text[start : token.start + len(token.text)]
        if len(base) < 2:
            raise refusal(written, f"outside I(), a power crosses terms; write I({shorten(written)})")
        if token.text not in map(str, range(1, limits.INTERACTION_ORDER + 1)):
            raise refusal(written, f"the power must be a whole number from 1 to {limits.INTERACTION_ORDER}")
        self.at += 1
        total = base
        for _ in range(int(token.text) - 1):
            total = self.union([*total.values(), *self.cross(total, base).values()])
        return total

    def atom(self) -> tuple[Any, str]:
        """Consume a name or a call, and return its tree and its text."""
        first = self.at
        if self.tokens[first].kind not in ("name", "quoted"):
            raise self.unexpected()
        self.at += 1
        depth = len(self.accept("("))
        while depth:
            token = self.tokens[self.at]
            if token.kind == "end":
                raise self.unexpected()
            depth += (token.text == "(") - (token.text == ")")
            self.at += 1
        written = self.text[self.tokens[first].start : self.tokens[self.at].start].strip()
        return parse(self.tokens[first : self.at], written), written

    def union(self, terms: Iterable[Interaction]) -> _Sum:
        total: _Sum = {}
        for term in terms:
            total.setdefault(frozenset(term), term)
            limits.check_limit(len(total), limits.COEFFICIENTS, "terms in the formula", "Use fewer.")
        return total

    def cross(self, left: _Sum, right: _Sum) -> _Sum:
        for term in (*left.values(), *right.values()):
            if isinstance(term[0], WrittenSmooth):
                raise refusal(self.text, f"{term[0].text} cannot be in an interaction; use by= or te()")
        limits.check_limit(len(left) * len(right), 10 * limits.COEFFICIENTS, "crossed terms", "Use fewer.")
        terms = self.union(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())
        order = max(map(len, terms), default=0)
        limits.check_limit(order, limits.INTERACTION_ORDER, "variables in one interaction", "Use fewer.")
        return terms


@lru_cache(maxsize=128)
def parse_terms(text: str) -> Terms:
    """Parse a right-hand side."""
    parser = _Parser(text)
    terms = parser.sum(0).values()
    groupings = (*(fixed := parser.fixed_effects()), *parser.random)
    parser.finish()
    limits.check_limit(len(groupings), limits.GROUPINGS, "fixed and random factors", "Use fewer.")
    if len({frozenset(grouping.columns) for grouping in groupings}) < len(groupings):
        raise refusal(text, "the same groups are there twice")
    smooths = tuple(term[0] for term in terms if isinstance(term[0], WrittenSmooth))
    if len({(frozenset(smooth.covariates), smooth.by) for smooth in smooths}) < len(smooths):
        raise refusal(text, "the same te() is there twice, with its covariates in another order")
    linear = sorted((term for term in terms if isinstance(term[0], Factor)), key=len)
    result = Terms(
        text,
        parser.intercept and not fixed,
        tuple(linear),
        smooths,
        groupings,
        tuple(parser.offsets),
        not_removed=tuple(parser.not_removed),
    )
    if len({factor.text for factor in result.factors}) < len(result.factors):
        raise refusal(text, "a variable in C() must have the same reference wherever it appears")
    for term in linear:
        if len(term) > 1 and any(factor.shrunk for factor in term):
            raise refusal(text, "shrink() cannot be in an interaction")
    return result


def _split(text: object, what: str, example: str) -> list[str]:
    if not isinstance(text, str):
        raise InputError(f"{what} must be text such as {example!r}, not {type(text).__name__}.")
    advice = "Shorten it. A `.` counts as the names of all its columns."
    limits.check_limit(len(text), limits.FORMULA_LENGTH, f"characters in {what.lower()}", advice)
    cuts = [-1, *(token.start for token in tokenize(text) if token.text == "~"), len(text)]
    return [text[cuts[i] + 1 : cuts[i + 1]].strip() for i in range(len(cuts) - 1)]


def parse_formula(text: str) -> tuple[Expression, Terms]:
    """Parse "response ~ terms"."""
    sides = _split(text, "The formula", "y ~ x")
    if len(sides) != 2 or not all(sides):
        raise InputError(f"The formula must have the form 'response ~ terms', unlike {shorten(text)!r}.")
    parser = _Parser(sides[0])
    response = Expression.check(*parser.atom())
    if parser.tokens[parser.at].kind == "symbol":
        raise refusal(sides[0], "the response is one column or function; put arithmetic inside I()")
    parser.finish()
    terms = parse_terms(sides[1])
    if any(factor.shrunk for factor in terms.factors):
        raise refusal(text, "shrink() is for sigma, not for the mean")
    return response, terms


def parse_sigma(text: str, name: str = "sigma") -> Terms:
    """Parse the terms of log sigma or of the shape, which may follow a "~". They always get an intercept."""
    *before, side = _split(text, name, "s(x)")
    if before not in ([], [""]) or not side:
        raise InputError(f"{name} must be a right-hand side such as 's(x)' or '1', unlike {shorten(text)!r}.")
    terms = parse_terms(side)
    if terms.groupings:
        raise refusal(text, f"effects after | are for the mean; in {name}, write shrink(group)")
    if terms.offsets:
        raise refusal(text, "offset() is for the mean; a known factor of the variance is weights=")
    return terms if terms.intercept else dataclasses.replace(terms, intercept=True, by_category=True)


def parse_sides(formula: str, sigma: str | None, shape: str | None) -> tuple[Expression, dict[str, Terms]]:
    """The response, and the terms of the mean and of each other side that is given."""
    response, mean = parse_formula(formula)
    given = {"sigma": sigma, "shape": shape}
    return response, {"mean": mean} | {
        name: parse_sigma(text, name) for name, text in given.items() if text is not None
    }
