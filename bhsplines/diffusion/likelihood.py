"""The normal likelihood of a diffusion's steps, with their true means and variances.

It is consistent however far from normal the steps are, as when they are coarse or hold jumps (Bibby and
Sorensen, 1995).
The steps enter through sums at a pilot's moments, so that only the change from those is interpolated.
"""

from typing import NamedTuple

import jax
import numpy as np

from bhsplines.diffusion.moments import Transitions
from bhsplines.runtime.arrays import Array, namespace, pytree, static


class StepSums(NamedTuple):
    """At each length and cell, of the steps' residuals e and variances v at the pilot."""

    pilot: Array  # (2, length x cell): its moments
    weight: Array  # of 1 / v, for a change in the mean per unit of time
    score: Array  # of e / v, likewise
    count: Array
    square: Array  # of e^2 / v
    # Orthogonal directions of the mean's standardised residuals in which they vary more than sigma says.
    # Each is scaled by the root of the share of its information that this takes away.
    doubted: Array  # (direction, length x cell)

    def doubts(self, change: Array) -> Array:
        """Along those directions, the residuals that a change in the mean leaves: (..., direction)."""
        return (change * self.weight[None] - self.score[None]) @ self.doubted.T


@pytree
class CellFunctions:
    """The drift and log sigma in the grid's cells, as linear functions of theta."""

    offset: Array  # (2, cell)
    design: Array  # (2, cell, theta)

    def moved(self, theta: np.ndarray, size: int) -> "CellFunctions":
        """As functions of a step from `theta`, padded to this size."""
        padding = (0, 0), (0, 0), (0, size - len(theta))
        return CellFunctions(self.offset + self.design @ theta, np.pad(self.design, padding))


def moments_at(transitions: Transitions, values: Array) -> Array:
    """From the functions (proposal, 2, cell) to the steps' moments (proposal, 2, length x cell)."""
    if transitions.is_euler:
        return values
    return jax.vmap(transitions)(values[:, 0], values[:, 1]).reshape(len(values), 2, -1)


def log_likelihood(sums: StepSums, moments: Array, is_joint: bool) -> Array:
    """Of `moments` (proposal, 2, length x cell), less that at the pilot.

    Unless it `is_joint`, it has a robust regression's two parts: the mean meets the pilot's variances, and
    the variance meets the pilot's residuals. The first has the sandwich's spread, and the second is tempered.
    """
    xp, (mean, log_sd) = namespace(moments), (moments - sums.pilot[None]).swapaxes(0, 1)
    precision = xp.exp(-2 * xp.maximum(log_sd, -40))
    weighted = mean * precision if is_joint else mean
    of_mean = weighted @ sums.score - (weighted * mean) @ sums.weight / 2
    of_mean += xp.sum(sums.doubts(mean) ** 2, axis=1) / 2
    return of_mean - log_sd @ sums.count - (precision - 1) @ sums.square / 2


@pytree
class StepsBlock:
    """`log_likelihood` for a pool of steps (size, proposal) of theta."""

    functions: CellFunctions
    transitions: Transitions
    sums: StepSums
    is_joint: bool = static()

    def __call__(self, steps: Array) -> Array:
        values = self.functions.offset[None] + (self.functions.design @ steps).transpose(2, 0, 1)
        return log_likelihood(self.sums, moments_at(self.transitions, values), self.is_joint)
