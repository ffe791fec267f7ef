"""Laws of coefficients and of a term's scale."""

import math

import jax.numpy as jnp
import numpy as np

from bhsplines import checks
from bhsplines.runtime.arrays import Array, namespace, pytree, special

LOG_2PI = math.log(2 * math.pi)


def normal_nodes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and the probabilities of Gauss and Hermite's rule for N(0, 1)."""
    nodes, mass = np.polynomial.hermite_e.hermegauss(count)
    return nodes, mass / mass.sum()


def standard_normal_logpdf(z: Array) -> Array:
    """The log-density of independent N(0, 1) entries, summed."""
    return -0.5 * (jnp.sum(z * z) + z.size * LOG_2PI)


@pytree
class Normal:
    """Independent N(mean, sd^2) coefficients."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        checks.number("Normal's mean", self.mean)
        checks.number("Normal's sd", self.sd, 0)


@pytree
class Uniform:
    """Independent coefficients, uniform on [lower, upper]: assumption (A1) of Zhao (2015)."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        checks.number("Uniform's lower", self.lower)
        checks.number("Uniform's upper", self.upper, self.lower)


@pytree
class Gamma:
    """Independent coefficients with density proportional to x^(shape - 1) exp(-rate x)."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        checks.number("Gamma's shape", self.shape, 0)
        checks.number("Gamma's rate", self.rate, 0)

    def logpdf_of_log(self, log_x: Array) -> Array:
        """The log-density of log x."""
        normaliser = self.shape * jnp.log(self.rate) - special(self.shape).gammaln(self.shape)
        return normaliser + self.shape * log_x - self.rate * jnp.exp(log_x)


@pytree
class Exponential:
    """Independent coefficients with density rate exp(-rate x)."""

    rate: float

    def __post_init__(self) -> None:
        checks.number("Exponential's rate", self.rate, 0)


@pytree
class Dirichlet:
    """Coefficients on the simplex, all with the same concentration."""

    concentration: float

    def __post_init__(self) -> None:
        checks.number("Dirichlet's concentration", self.concentration, 0)


@pytree
class HalfCauchy:
    """A scale s > 0 with density proportional to 1 / (1 + (s / scale)^2)."""

    scale: float

    def __post_init__(self) -> None:
        checks.number("HalfCauchy's scale", self.scale, 0)

    def log_scale_logpdf(self, log_scale: Array) -> Array:
        """The log-density of log s."""
        xp = namespace(log_scale, self.scale)
        excess = log_scale - xp.log(self.scale)
        return math.log(2 / math.pi) - xp.logaddexp(excess, -excess)

    def typical_log_scale(self) -> Array:
        """The mode of log s."""
        return namespace(self.scale).log(self.scale)

    def draw_scale(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.scale * np.abs(rng.standard_cauchy(size))


@pytree
class InverseGamma:
    """A squared scale s^2 with density proportional to (s^2)^(-shape - 1) exp(-scale / s^2)."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        checks.number("InverseGamma's shape", self.shape, 0)
        checks.number("InverseGamma's scale", self.scale, 0)

    def log_scale_logpdf(self, log_scale: Array) -> Array:
        """The log-density of log s."""
        xp = namespace(log_scale, self.scale)
        power = xp.log(self.scale) - 2 * log_scale
        return math.log(2) + self.shape * power - xp.exp(power) - special(self.shape).gammaln(self.shape)

    def typical_log_scale(self) -> Array:
        """The mode of log s."""
        return 0.5 * namespace(self.scale).log(self.scale / self.shape)

    def draw_scale(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return np.sqrt(self.scale / rng.gamma(self.shape, size=size))


ScaleLaw = HalfCauchy | InverseGamma
