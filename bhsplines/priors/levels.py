"""Laws of the level: the number of intervals K of a spline, or of terms J of a series.

Each law is truncated at `max_level`. Left out, the cap is chosen for the data and grows until it
does not bind.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, log_softmax

from bhsplines import checks

MAX_LEVEL = 1024  # a series' Gram matrix then factorises in a few hundredths of a second


class LevelLaw(ABC):
    """A law on 1..max_level."""

    max_level: int | None

    def __post_init__(self) -> None:
        if self.max_level is not None:
            checks.integer("max_level", self.max_level, most=MAX_LEVEL)

    @abstractmethod
    def log_weight(self, level: np.ndarray) -> np.ndarray:
        """log P(level), up to a constant."""

    def support(self, cap: int) -> np.ndarray:
        """The levels that the law allows when it is cut at `cap`."""
        return np.arange(1, cap + 1)

    def log_pmf(self, cap: int) -> np.ndarray:
        """log P over `support(cap)`."""
        return log_softmax(self.log_weight(self.support(cap)))


@dataclass(frozen=True)
class Geometric(LevelLaw):
    """P(k) proportional to (1 - p)^(k - 1).

    Examples
    --------
    >>> np.exp(Geometric(0.5).log_pmf(3)) * 7
    array([4., 2., 1.])
    """

    p: float
    max_level: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("Geometric's p", self.p, 0, 1)

    def log_weight(self, level: np.ndarray) -> np.ndarray:
        return (level - 1) * np.log1p(-self.p)


@dataclass(frozen=True)
class Poisson(LevelLaw):
    """k - 1 is Poisson with this mean."""

    mean: float
    max_level: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("Poisson's mean", self.mean, 0)

    def log_weight(self, level: np.ndarray) -> np.ndarray:
        return (level - 1) * np.log(self.mean) - gammaln(level)


@dataclass(frozen=True)
class NegativeBinomial(LevelLaw):
    """k - 1 counts the failures before success number r, as in `scipy.stats.nbinom(r, p)`."""

    r: float
    p: float
    max_level: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("NegativeBinomial's r", self.r, 0)
        checks.number("NegativeBinomial's p", self.p, 0, 1)

    def log_weight(self, level: np.ndarray) -> np.ndarray:
        return gammaln(level - 1 + self.r) - gammaln(level) + (level - 1) * np.log1p(-self.p)


@dataclass(frozen=True)
class PowerLog(LevelLaw):
    """P(k) proportional to exp(-rate k^power log(k)^log_power): condition (22) of Zhao (2015).

    At k = 1, log(k)^0 counts as 1.
    """

    rate: float
    power: float
    log_power: float
    max_level: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("PowerLog's rate", self.rate, 0)
        checks.not_negative("PowerLog's power", self.power)
        checks.not_negative("PowerLog's log_power", self.log_power)

    def log_weight(self, level: np.ndarray) -> np.ndarray:
        return -self.rate * level ** float(self.power) * np.log(level) ** self.log_power


@dataclass(frozen=True)
class Fixed(LevelLaw):
    """One known level."""

    level: int

    def __post_init__(self) -> None:
        checks.integer("Fixed's level", self.level, most=MAX_LEVEL)
        object.__setattr__(self, "max_level", self.level)

    def log_weight(self, level: np.ndarray) -> np.ndarray:
        return np.zeros(level.shape)

    def support(self, cap: int) -> np.ndarray:
        return np.array([self.level])
