"""What a model needs from a prior on functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bhsplines.bases import UnitMap
from bhsplines.priors.levels import LevelLaw
from bhsplines.priors.links import Exp, Link
from bhsplines.priors.term import Term


class NoiseSummary(NamedTuple):
    """What a prior's defaults may know about the data."""

    unit: float  # the root mean squared least-squares residual; links give sigma in this unit
    floor: float  # about the smallest sigma that the response can resolve, over `unit`
    peak: Callable[[], float]  # a generous guess at the largest sigma, over `unit`


class Prior(ABC):
    """A prior on functions whose level is random."""

    levels: LevelLaw | None

    @abstractmethod
    def term(self, caps: tuple[int, ...], periodic: bool = False) -> Term:
        """The prior on len(caps) covariates, with each axis's level cut at its cap."""

    @abstractmethod
    def table_size(self, caps: tuple[int, ...]) -> int:
        """Levels times squared parameters of `term(caps)`: what its frames take in memory."""

    def first_caps(self, d: int, rows: int) -> tuple[int, ...]:
        """The caps to start from when the level law sets none."""
        return ({1: 32 if rows < 20_000 else 64, 2: 8, 3: 3}[d],) * d

    def local_levels(self, d: int) -> tuple[int, ...]:
        """The levels, whatever the cap, at which the prior also has curves that are rough in one place."""
        return ()

    @property
    def is_built_in(self) -> bool:
        """Whether it and its law of levels are this package's, so that their names tell their code."""
        kinds = type(self), type(self.levels)
        return all(kind.__module__.startswith(("bhsplines.", "builtins")) for kind in kinds)

    @property
    def suits_mean(self) -> bool:
        """Whether the prior can stand on a term of the mean, where there is no link."""
        return True

    @property
    def has_intercept(self) -> bool:
        """Whether sigma needs an intercept beside this prior's terms."""
        return True

    def sigma_link(self, noise: NoiseSummary) -> Link:
        """The map from the sum of the terms to (sigma / noise.unit)^2."""
        return Exp(noise.floor)

    def in_units(self, unit: float) -> "Prior":
        """The prior of a mean's term divided by `unit`; the same prior, if its scale is relative."""
        return self

    def unit_map(self, x: np.ndarray) -> UnitMap:
        """The map of a covariate onto [0, 1], where the user gave no bounds."""
        return UnitMap.learn(x)
