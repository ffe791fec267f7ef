"""Simulated regressions with errors as real data have them. The tests use them too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

CURVES: dict[str, Callable] = {
    "wave": lambda x: np.exp(0.7 * np.sin(2 * np.pi * x)),
    "rise": lambda x: 0.3 + 1.2 * x,
    "flat": lambda x: 1.0 + 0 * x,
}


def _changing(rng, x):
    """Gamma errors whose skew runs from that of a normal law to past that of an exponential one."""
    skew = 0.1 + 2.4 * x
    shape = 4 / skew**2
    return (rng.gamma(shape) - shape) / np.sqrt(shape)


# Each has mean zero and variance one.
CONTINUOUS: dict[str, Callable] = {
    "normal": lambda rng, x: rng.standard_normal(len(x)),
    "gamma(2)": lambda rng, x: (rng.gamma(2, size=len(x)) - 2) / np.sqrt(2),
    "t(5)": lambda rng, x: rng.standard_t(5, len(x)) / np.sqrt(5 / 3),
    "log-normal": lambda rng, x: (rng.lognormal(size=len(x)) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1)),
    "changing shape": _changing,
    "omitted covariate": lambda rng, x: rng.standard_normal(len(x)),
}
LAWS = (*CONTINUOUS, "zero-heavy", "rare binary")


class Simulated(NamedTuple):
    data: pd.DataFrame  # for y ~ x + z
    sigma: str | None
    beta: np.ndarray
    sd: np.ndarray  # of each row, given the covariates of `sigma`


def simulate(law: str, n: int, seed: int, curve: str = "wave") -> Simulated:
    rng = np.random.default_rng([seed, n])
    x, z = rng.random((2, n))
    beta = {"rare binary": [0.02, 0.2, 0.0], "zero-heavy": [1.0, 2.0, 0.5]}.get(law, [1.0, 2.0, -1.0])
    mean = beta[0] + beta[1] * x + beta[2] * z
    if law == "rare binary":
        y, sd = 1.0 * (rng.random(n) < mean), np.sqrt(mean * (1 - mean))
    elif law == "zero-heavy":  # 70% zeros, and the rest gamma
        y, sd = (rng.random(n) < 0.3) * rng.gamma(2, mean / 0.6), 2 * mean
    else:
        sd = CURVES[curve](x)
        hidden = np.exp(2 * z) / np.sqrt(np.expm1(4) / 4) if law == "omitted covariate" else 1.0
        y = mean + sd * hidden * CONTINUOUS[law](rng, x)
    sigma = "s(x)" if law == "omitted covariate" else None
    return Simulated(pd.DataFrame({"x": x, "z": z, "y": y}), sigma, np.array(beta), sd)
