"""Simulate paths of a diffusion."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.diffusion.coefficient import evaluate
from bhsplines.errors import InputError
from bhsplines.inputs.limits import check_limit
from bhsplines.inputs.numbers import finite_numbers

MAX_VALUES = 250_000_000  # paths x times: 2 GB
SUBSTEPS = 32  # an error of 1% where rate x step is a third


def simulate_paths(
    drift: Any,
    diffusion: Any,
    t: Any,
    *,
    start: Any = 0.0,
    paths: int = 1,
    substeps: int = SUBSTEPS,
    seed: int = 0,
) -> np.ndarray:
    """Simulate dX = b(X) dt + sigma(X) dW by the Euler-Maruyama scheme.

    Parameters
    ----------
    drift, diffusion
        b and sigma: each a number, or a function from an array of states to an array of values.
    t
        The increasing times at which the paths are recorded.
    start
        X at the first time: one value, or one for each path.
    paths
        The number of independent paths, which are simulated together.
    substeps
        Steps of the scheme from one time to the next. Its relative error is about rate x step / substeps.
    seed
        The same seed gives the same paths.

    Returns
    -------
    An array (path, time).

    Examples
    --------
    >>> simulate_paths(lambda x: -x, 0.0, [0.0, 1.0], start=1.0, substeps=1000).round(2)
    array([[1.  , 0.37]])
    """
    functions = []
    for name, given in (("drift", drift), ("diffusion", diffusion)):
        if not callable(given):
            (checks.number if name == "drift" else checks.not_negative)(name, given)
        functions.append(_as_function(given, name))
    duration, x = check_simulation(t, start, paths, substeps, seed)
    rng, values = np.random.default_rng(seed), np.empty((paths, len(duration) + 1))
    values[:, 0] = x
    for i, h in enumerate(duration / substeps, 1):
        for noise in math.sqrt(h) * rng.standard_normal((substeps, paths)):
            x = x + functions[0](x) * h + functions[1](x) * noise
        values[:, i] = x
    return values


def check_simulation(
    t: Any, start: Any, paths: int, substeps: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of the steps, and each path's first value."""
    checks.integer("paths", paths)
    checks.integer("substeps", substeps)
    checks.integer("seed", seed, least=0)
    duration, first = np.diff(finite_numbers(t, "t", least=2)), finite_numbers(start, "start")
    if (duration <= 0).any():
        raise InputError("The times in `t` must be increasing.")
    if len(first) not in (1, paths):
        raise InputError(
            f"`start` must be one value, or one for each of the {paths} paths; it has {len(first)}."
        )
    check_limit(paths * max(len(duration), substeps), MAX_VALUES, "simulated values", "Lower `paths`.")
    return duration, np.broadcast_to(first, paths)


def _as_function(given: Any, name: str) -> Callable:
    return (lambda x: evaluate(given, x, name)) if callable(given) else (lambda x: given)
