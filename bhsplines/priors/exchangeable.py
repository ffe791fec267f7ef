"""The prior of a factor whose categories are shrunk together."""

import functools
from dataclasses import dataclass

import numpy as np

from bhsplines.bases import SplineBasis
from bhsplines.priors.adaptive import AdaptiveSpline
from bhsplines.priors.levels import LevelLaw
from bhsplines.priors.protocol import Prior
from bhsplines.priors.term import Term, cosine_modes


@dataclass(frozen=True)
class Exchangeable(Prior):
    """Effects that are iid N(0, s^2) less their average, with the default prior's law of s.

    The categories are equal intervals of [0, 1], so the term is a spline of order one at a fixed level.
    """

    levels: LevelLaw | None = None

    def term(self, caps: tuple[int, ...], periodic: bool = False) -> Term:
        return _build(*caps)

    def table_size(self, caps: tuple[int, ...]) -> int:
        return caps[0] ** 2


@functools.lru_cache(maxsize=16)
def _build(count: int) -> Term:
    modes, weights = cosine_modes(count, count), 1.0 * (np.arange(count) > 0)[None]
    return Term(
        axis_levels=np.array([[count]]),
        log_level_prior=np.zeros(1),
        modes=((modes / np.linalg.norm(modes, axis=0))[None],),
        weights=weights,
        centre=0 * weights,
        scale=AdaptiveSpline().scale,
        basis=SplineBasis((count,), order=1),
    )
