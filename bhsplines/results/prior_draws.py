"""Draws from a prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bhsplines.priors import Prior


@dataclass(frozen=True, eq=False)
class PriorDraws:
    """Independent draws from `prior` at the points `x`."""

    prior: Prior
    x: np.ndarray  # (points, dimensions), in the unit cube
    sigma: np.ndarray  # (draw, point)
    function: np.ndarray  # (draw, point): the term before the link; a signal or drift under a series prior
    level: np.ndarray  # (draw,)
    scale: np.ndarray  # (draw,); one where the prior has no scale

    def plot(self, **where: Any) -> Any:
        """Some of the draws, with the law of the level, on `ax=` or `figure=` if given."""
        from bhsplines.results.plots import priors

        return priors.draws(self, **where)
