"""The way back from a formula's response, such as log(y + 1), to its column."""

import ast
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs.expressions import Expression, function_name, literal, spell
from bhsplines.inputs.transforms import LEARNT, State

Function = Callable[[Any], Any]


class _Step(NamedTuple):
    forward: Function
    inverse: Function
    slope: Function  # of `forward`
    is_linear: bool = False


def _linear(factor: float, shift: float) -> _Step:
    return _Step(lambda y: factor * y + shift, lambda t: (t - shift) / factor, lambda y: factor + 0 * y, True)


def _root(power: float) -> _Step:
    """A root cannot be negative, so what a model puts there is zero."""
    return _Step(
        lambda y: y**power, lambda t: np.maximum(t, 0) ** (1 / power), lambda y: power * y ** (power - 1)
    )


_LOG = _Step(np.log, np.exp, lambda y: 1 / y)
_FUNCTIONS = {
    "I": [],
    "log": [_LOG],
    "log2": [_LOG, _linear(1 / math.log(2), 0)],
    "log10": [_LOG, _linear(1 / math.log(10), 0)],
    "log1p": [_Step(np.log1p, np.expm1, lambda y: 1 / (1 + y))],
    "sqrt": [_root(0.5)],
    "cbrt": [_Step(np.cbrt, lambda t: t * t * t, lambda y: 1 / (3 * np.cbrt(y) ** 2))],
    "arcsinh": [_Step(np.arcsinh, np.sinh, lambda y: 1 / np.hypot(1, y))],
}


class Transform(NamedTuple):
    """A monotone function of one column, as steps from the inside out. With none, it is the identity."""

    name: str  # of what it is applied to
    steps: tuple[_Step, ...] = ()

    @classmethod
    def of(cls, response: Expression, state: Mapping[str, State]) -> "Transform":
        if len(response.columns) > 1:
            raise InputError(
                f"The response {response.text} has no one original unit, as it uses several columns. Move "
                "the others into the mean with offset(), as in log(y) ~ offset(log(population)) + x."
            )
        if (steps := _steps(response.tree, state)) is None:
            raise InputError(
                f"The response {response.text} cannot be taken back to {response.columns[0]!r}. It may hold "
                "the column once, under logarithms, roots, arcsinh(), scale(), center(), and adding, "
                "subtracting, multiplying by or dividing by a number; not a reciprocal or a power above one."
            )
        return cls(response.columns[0], tuple(steps))

    @property
    def is_linear(self) -> bool:
        return all(step.is_linear for step in self.steps)

    @property
    def is_increasing(self) -> bool:
        return math.prod(step.slope(1.0) for step in self.steps) > 0

    def forward(self, y: Any) -> Any:
        for step in self.steps:
            y = step.forward(y)
        return y

    def inverse(self, t: Any) -> Any:
        with np.errstate(over="ignore"):
            for step in reversed(self.steps):
                t = step.inverse(t)
        return t

    def slope(self, y: np.ndarray) -> np.ndarray:
        """The derivative of `forward`."""
        slope = np.ones_like(y)
        with np.errstate(all="ignore"):
            for step in self.steps:
                slope, y = slope * step.slope(y), step.forward(y)
        return slope


def _steps(node: Any, state: Mapping[str, State]) -> list[_Step] | None:
    """None if `node` is not known to be monotone."""
    name, outer = function_name(node), None
    match node:
        case ast.Name():
            return []
        case ast.Call(args=[inner]) if name in _FUNCTIONS:
            outer = _FUNCTIONS[str(name)]
        case ast.Call(args=[inner]) if name in LEARNT:
            centre, spread = state[spell(node)]
            outer = [_linear(1 / spread, -centre / spread)]
        case ast.UnaryOp(sign, inner):
            outer = [_linear(-1.0 if isinstance(sign, ast.USub) else 1.0, 0)]
        case ast.Call(args=[inner, right]) if name == "power":
            outer = _with_number(ast.Pow(), literal(right), True)
        case ast.BinOp(inner, operator, right) if literal(right) is not None:
            outer = _with_number(operator, literal(right), True)
        case ast.BinOp(left, operator, inner):
            outer = _with_number(operator, literal(left), False)
    if outer is None or (steps := _steps(inner, state)) is None:
        return None
    return steps + outer


def _with_number(operator: ast.operator, number: float | None, comes_last: bool) -> list[_Step] | None:
    match operator:
        case _ if number is None:
            return None
        case ast.Add():
            return [_linear(1, number)]
        case ast.Sub():
            return [_linear(1, -number) if comes_last else _linear(-1, number)]
        case ast.Mult() if number:
            return [_linear(number, 0)]
        case ast.Div() if comes_last:
            return [_linear(1 / number, 0)]
        case ast.Pow() if comes_last and 0 < number < 1:
            return [_root(number)]
    return None
