"""Laws of the standardised errors. Densities work on NumPy and JAX, and the rest on NumPy."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from bhsplines.priors.laws import LOG_2PI
from bhsplines.runtime.arrays import Array, namespace, special


@dataclass(frozen=True, eq=False)
class ErrorLaw(ABC):
    """The law of z = (y - mean) / scale. Parameters that have draws broadcast against z's last axis."""

    drawn: ClassVar[tuple[str, ...]] = ()  # the fields that hold a value for each draw
    scale_is_sd: ClassVar[bool] = True
    cdf_tolerance: ClassVar[float] = 1e-6  # relative; how smooth `cdf` is, and so how precise quantiles are

    @abstractmethod
    def logpdf(self, z: Array) -> Array: ...

    @abstractmethod
    def logpdf_slope(self, z: np.ndarray) -> np.ndarray:
        """The derivative of `logpdf`."""

    @abstractmethod
    def cdf(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def sf(self, z: np.ndarray) -> np.ndarray:
        """1 - `cdf`, with its digits in the upper tail."""

    @abstractmethod
    def quantile(self, prob: Any) -> np.ndarray: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray: ...

    @abstractmethod
    def describe(self) -> str:
        """A few words for the report, such as "normal errors"."""

    def normal_score(self, z: np.ndarray) -> np.ndarray:
        """The standard normal value with the same tail probability (Dunn and Smyth, 1996)."""
        below, above = self.cdf(z), self.sf(z)
        return np.copysign(ndtri(np.minimum(below, above).clip(np.finfo(float).tiny)), below - above)

    def sd(self) -> Any:
        """The standard deviation of z."""
        return 1.0

    def working(self, z: np.ndarray) -> tuple[Any, Any]:
        """A fit acts as least squares on the residuals times the first factor, with the second as weight."""
        return 1.0, 1.0

    def variables(self) -> dict[str, np.ndarray]:
        """The draws of the parameters, by name."""
        return {name: getattr(self, name) for name in self.drawn}

    def map(self, fn: Callable[[np.ndarray], Any]) -> Self:
        """The law with `fn` applied to each parameter's draws."""
        changes = {name: fn(draws) for name, draws in self.variables().items()}
        return dataclasses.replace(self, **changes) if changes else self


@dataclass(frozen=True, eq=False)
class JointLaw(ErrorLaw):
    """A symmetric law that can be sampled jointly with the mean and sigma. It has at most one parameter."""

    prior: ClassVar[tuple[tuple[float, float], ...]] = ()  # the mean and sd of the unconstrained parameter
    is_gaussian: ClassVar[bool] = False  # then rows enter through their sum of squares alone

    @classmethod
    @abstractmethod
    def at(cls, parameter: Array) -> Self:
        """The law at this value of its unconstrained parameter."""

    @abstractmethod
    def log_normaliser(self) -> Array:
        """The log-density at zero."""

    @abstractmethod
    def log_kernel(self, square: Array) -> Array:
        """The rest of the log-density, from z^2."""

    def log_likelihood(self, square: Array, variance: Array, count: Array) -> Array:
        """The log-density of `count` residuals of this squared scale, from their squares."""
        log_scale = namespace(square, variance).log(variance) / 2
        return count * (self.log_normaliser() - log_scale) + self.log_kernel(square / variance)

    def logpdf(self, z: Array) -> Array:
        return self.log_likelihood(z * z, z.dtype.type(1), 1)

    def sf(self, z: np.ndarray) -> np.ndarray:
        return self.cdf(-z)


@dataclass(frozen=True, eq=False)
class NormalLaw(JointLaw):
    """N(0, 1)."""

    is_gaussian = True

    @classmethod
    def at(cls, parameter: Array) -> Self:
        return cls()

    def log_normaliser(self) -> Array:
        return -LOG_2PI / 2

    def log_kernel(self, square: Array) -> Array:
        return -square / 2

    def logpdf_slope(self, z: np.ndarray) -> np.ndarray:
        return -z

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return ndtr(z)

    def quantile(self, prob: Any) -> np.ndarray:
        return ndtri(prob)

    def normal_score(self, z: np.ndarray) -> np.ndarray:
        return z

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape)

    def describe(self) -> str:
        return "normal errors"


@dataclass(frozen=True, eq=False)
class StudentLaw(JointLaw):
    """Student's t with `df` degrees of freedom, whose unconstrained parameter is log df."""

    df: Array

    drawn = ("df",)
    scale_is_sd = False
    prior = ((math.log(10.0), 1.25),)

    @classmethod
    def at(cls, parameter: Array) -> Self:
        return cls(namespace(parameter).exp(parameter))

    def log_normaliser(self) -> Array:
        df, gammaln = self.df, special(self.df).gammaln
        return gammaln((df + 1) / 2) - gammaln(df / 2) - namespace(df).log(df * math.pi) / 2

    def log_kernel(self, square: Array) -> Array:
        return -(self.df + 1) / 2 * namespace(square, self.df).log1p(square * (1 / self.df))

    def logpdf_slope(self, z: np.ndarray) -> np.ndarray:
        return -(self.df + 1) * z / (self.df + z * z)

    def cdf(self, z: np.ndarray) -> np.ndarray:
        return stdtr(self.df, z)

    def quantile(self, prob: Any) -> np.ndarray:
        return stdtrit(self.df, prob)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_t(self.df, shape)

    def sd(self) -> Any:
        """With df held above 2.1, which keeps it finite."""
        return 1 / np.sqrt(1 - 2 / np.maximum(self.df, 2.1))

    def working(self, z: np.ndarray) -> tuple[Any, Any]:
        return (self.df + 3) / (self.df + z * z), (self.df + 1) / (self.df + 3)

    def describe(self) -> str:
        return "Student-t errors with df {:.3g} [{:.3g}, {:.3g}]".format(
            *np.quantile(self.df, [0.5, 0.025, 0.975])
        )


JOINT_LAWS: dict[str, type[JointLaw]] = {"normal": NormalLaw, "student": StudentLaw}


def error_logpdf(square: Array, variance: Array, df: Array | None = None, count: Array = 1.0) -> Array:
    """The log-density of residuals, from their squares.

    Parameters
    ----------
    square
        The squared residual; for normal errors, the sum of squares of `count` residuals.
    variance
        sigma^2. Under Student-t errors sigma is the scale.
    df
        The degrees of freedom, or None for normal errors.
    count
        How many residuals share this variance. Zero, with a zero square, contributes nothing.

    Examples
    --------
    >>> float(error_logpdf(1.0, 1 / (2 * math.pi)).round(4))
    -3.1416
    """
    return (NormalLaw() if df is None else StudentLaw(df)).log_likelihood(square, variance, count)
