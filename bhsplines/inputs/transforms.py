"""The functions that a formula may call."""

from collections.abc import Callable
from typing import Any

import numpy as np

State = list[float]

_NAMES = (
    *("log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "cbrt", "square", "abs", "sign", "floor"),
    *("ceil", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh"),
    *("minimum", "maximum", "power"),
)
ELEMENTWISE: dict[str, Callable[..., Any]] = {"I": lambda x: x} | {name: getattr(np, name) for name in _NAMES}
LAGGED = ("lag", "diff")  # see `inputs.lags`


def _center(x: np.ndarray) -> State:
    return [float(np.mean(x)), 1.0]


def _scale(x: np.ndarray) -> State:
    return [float(np.mean(x)), float(np.std(x, ddof=1)) if np.size(x) > 1 else 0.0]


# Each learns a centre and a spread, and maps x to (x - centre) / spread.
LEARNT: dict[str, Callable[[np.ndarray], State]] = {"center": _center, "scale": _scale, "standardize": _scale}


def learn_polynomials(x: np.ndarray, degree: int) -> State:
    """Learn the recurrence of the polynomials that are orthonormal over `x`, as R's ``poly`` does.

    With p[-1] = 0 and p[0] = 1 / b[0], it is b[k+1] p[k+1] = (x - a[k]) p[k] - b[k] p[k-1].
    The state is b[0], a[0], b[1], ..., a[degree - 1], b[degree].
    """
    state = [float(np.sqrt(x.size))]
    previous, current = np.zeros_like(x), np.full_like(x, 1 / state[0])
    for _ in range(degree):
        centre = float(np.dot(x * current, current))
        following = (x - centre) * current - state[-1] * previous
        state += [centre, float(np.linalg.norm(following))]
        previous, current = current, following / state[-1]
    return state


def polynomials(x: np.ndarray, state: State) -> list[np.ndarray]:
    """Evaluate the learnt polynomials of degree 1 and up at `x`."""
    values = [np.zeros_like(x), np.full_like(x, np.divide(1, state[0]))]
    for before, centre, after in zip(state[:-1:2], state[1::2], state[2::2], strict=True):
        values.append(((x - centre) * values[-1] - before * values[-2]) / after)
    return values[2:]
