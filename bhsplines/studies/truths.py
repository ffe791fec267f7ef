"""True curves for simulation studies, and the laws of their covariates and errors."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.inputs.names import shorten, suggestion

OCTAVES = 14  # of a Hoelder curve
TERMS = 4096  # of a Sobolev curve
_TABLE = 2**17  # intervals between which a Sobolev curve is interpolated
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Truth:
    """A known function, called with one array for each covariate."""

    function: Callable[..., np.ndarray]
    dimension: int = 1
    smoothness: float | None = None  # where it is known exactly
    additive: bool = False  # log sigma is a sum of functions of one covariate
    periodic: bool = False

    def __call__(self, *x: np.ndarray) -> np.ndarray:
        return self.function(*x)

    @property
    def rate(self) -> float:
        """The power of n at which the best possible error falls; NaN if the smoothness is not known."""
        return -self.smoothness / (2 * self.smoothness + self.dimension) if self.smoothness else math.nan


def lattice(dimension: int, count: int = 499) -> np.ndarray:
    """Evenly spread points (dimension, count) of the unit interval or square, for averages over it."""
    index = np.arange(count) + 0.5
    return np.array([index / count, index * _GOLDEN % 1][:dimension])


def holder(smoothness: float, dimension: int = 1) -> Truth:
    """Sigma of this Hoelder smoothness, and no more, at every point: a lacunary series of Weierstrass.

    log sigma is proportional to sum_j 2^(-j smoothness) prod_axes cos(2^j pi x + phase).
    """
    weights = 2.0 ** (-smoothness * np.arange(OCTAVES))
    weights *= 0.5 * math.sqrt(2**dimension) / np.linalg.norm(weights)  # log sigma has an sd of about 0.5
    phases = 2 * np.pi * (_GOLDEN * np.arange(1, 1 + OCTAVES * dimension) ** 2 % 1).reshape(OCTAVES, -1)

    def sigma(*x: np.ndarray) -> np.ndarray:
        waves = (
            weight
            * math.prod(np.cos(2 ** (j + 1) * np.pi * u + p) for u, p in zip(x, phases[j], strict=True))
            for j, weight in enumerate(weights)
        )
        return np.exp(sum(waves))

    return Truth(sigma, dimension, smoothness)


def sobolev(smoothness: float, periodic: bool = False) -> Truth:
    """The series with coefficients +-j^(-1/2 - smoothness), j >= 2, scaled to a norm of 1.

    The basis is "fourier" if `periodic`, and otherwise "cosine". The tail past J terms has a norm of the
    order J^(-smoothness), so the series lies in every Sobolev space below that order and in none above.
    """
    j = np.arange(2, TERMS + 2)
    coefficients = np.where(_GOLDEN * j**2 % 1 < 0.5, 1, -1) * (j / 2) ** (-0.5 - smoothness)
    coefficients *= math.sqrt(2) / np.linalg.norm(coefficients)
    waves = coefficients[::2] - 1j * coefficients[1::2] if periodic else coefficients
    length = _TABLE if periodic else 2 * _TABLE  # half-waves have the period 2
    table = np.resize(np.fft.irfft(np.append(0, waves), length) * length / 2, _TABLE + 1)
    grid = np.linspace(0, 1, _TABLE + 1)
    return Truth(lambda x: np.interp(x % 1 if periodic else x, grid, table), 1, smoothness, periodic=periodic)


def _doppler(x: np.ndarray) -> np.ndarray:
    return np.exp(1.6 * np.sqrt(x * (1 - x)) * np.sin(2.4 * np.pi / (x + 0.2)))


SIGMAS: dict[str, Truth] = {
    "constant": Truth(np.ones_like),
    "linear": Truth(lambda x: 0.3 + 1.4 * x),
    "smooth": Truth(lambda x: np.exp(0.7 * np.sin(2 * np.pi * x))),
    "oscillating": Truth(lambda x: np.exp(0.6 * np.sin(10 * np.pi * x))),
    "bump": Truth(lambda x: 1 + 3 * np.exp(-0.5 * ((x - 0.4) / 0.03) ** 2)),
    "kink": Truth(lambda x: 0.2 + 3 * np.abs(x - 0.4)),
    "jump": Truth(lambda x: np.where(x < 0.55, 1.0, 3.0)),
    "rough": holder(0.5),
    "doppler": Truth(_doppler),
    "additive": Truth(lambda x, z: np.exp(0.6 * np.sin(2 * np.pi * x)) * (0.5 + z**2), 2, additive=True),
    "surface": Truth(lambda x, z: 0.5 + 2 * np.exp(-((x + z - 1) ** 2) / 0.08 - (x - z) ** 2 / 0.5), 2),
}
SIGNALS: dict[str, Truth] = {
    "zero": Truth(np.zeros_like, periodic=True),
    "sine": Truth(lambda x: math.sqrt(2) * np.sin(2 * np.pi * x), periodic=True),
}
# Curves that take their smoothness in brackets.
SIGMA_FAMILIES: dict[str, Callable[[float], Truth]] = {
    "holder": holder,
    "holder2d": functools.partial(holder, dimension=2),
}
SIGNAL_FAMILIES: dict[str, Callable[[float], Truth]] = {
    "sobolev": sobolev,
    "periodic": functools.partial(sobolev, periodic=True),
}

# The quantile function of each law of a covariate on [0, 1].
COVARIATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "uniform": lambda u: u,
    "skewed": lambda u: 1 - (1 - u) ** 0.25,  # Beta(1, 4)
    "bell": lambda u: betaincinv(3, 3, u),
}
# Each has mean 0 and variance 1.
ERRORS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "skewed": lambda rng, n: (rng.standard_gamma(2, n) - 2) / math.sqrt(2),
    "heavy": lambda rng, n: rng.standard_t(5, n) * math.sqrt(3 / 5),
}


@functools.lru_cache(maxsize=64)
def sigma_truth(name: str) -> Truth:
    """The sigma of this name, scaled to average 1 over the unit cube, which suits `LogSpline(average=1)`.

    Examples
    --------
    >>> sigma_truth("linear")(np.array([0.0, 1.0])).round(2), sigma_truth("holder2d(2)").rate
    (array([0.3, 1.7]), -0.3333333333333333)
    """
    shape = _find(name, SIGMAS, SIGMA_FAMILIES)
    average = shape(*lattice(shape.dimension, 28_657)).mean()
    return Truth(lambda *x: shape(*x) / average, shape.dimension, shape.smoothness, shape.additive)


@functools.lru_cache(maxsize=64)
def signal_truth(name: str) -> Truth:
    """The signal or drift of this name.

    Examples
    --------
    >>> round(float(np.mean(signal_truth("sobolev(1)")(*lattice(1)) ** 2)), 3)
    1.0
    """
    return _find(name, SIGNALS, SIGNAL_FAMILIES)


def _find(name: str, curves: dict[str, Truth], families: dict[str, Callable[[float], Truth]]) -> Truth:
    if name in curves:
        return curves[name]
    if (match := re.fullmatch(r"(\w+)\(([0-9]*\.?[0-9]+)\)", name)) and match[1] in families:
        checks.number(f"The smoothness of {match[1]}", float(match[2]), 0, 10)
        return families[match[1]](float(match[2]))
    known = [*curves, *(f"{family}(1.5)" for family in families)]
    raise InputError(
        f"There is no truth {shorten(name)!r} for this model.{suggestion(name, known)} The truths are "
        f"{', '.join(known)}, where the number is any smoothness."
    )
