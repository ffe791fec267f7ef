"""Checks of scalar arguments, with messages that name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from bhsplines.errors import InputError


def number(name: str, value: Any, above: float = -math.inf, below: float = math.inf) -> None:
    """Require a finite number strictly between `above` and `below`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        limits = [f"{word} {x:g}" for word, x in (("above", above), ("below", below)) if math.isfinite(x)]
        wanted = f"a number {' and '.join(limits)}" if limits else "a finite number"
        raise InputError(f"{name} must be {wanted}; got {value!r}.")


def not_negative(name: str, value: Any) -> None:
    """Require a finite number that is zero or more."""
    number(name, value)
    if value < 0:
        raise InputError(f"{name} must not be negative; got {value!r}.")


def integer(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    """Require a whole number from `least` to `most`."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        wanted = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {wanted}; got {value!r}.")


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of a few values."""
    if not isinstance(value, str | int) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def instance(name: str, value: Any, *kinds: type) -> None:
    """Require an object of one of the classes."""
    if not isinstance(value, kinds):
        raise InputError(f"{name} must be {' or '.join(f'{k.__name__}(...)' for k in kinds)}; got {value!r}.")


def interval(name: str, value: Any) -> None:
    """Require a pair (lower, upper) of finite numbers in increasing order."""
    if not isinstance(value, Collection) or isinstance(value, str) or len(value) != 2:
        raise InputError(f"{name} must be a pair (lower, upper); got {value!r}.")
    lower, upper = value
    number(f"The lower end of {name}", lower)
    number(f"The upper end of {name}", upper, lower)
