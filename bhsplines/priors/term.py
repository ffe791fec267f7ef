"""A term: one random function, as a basis, a law of its level and a law of its coefficients."""

import dataclasses
import functools
import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.bases import Basis
from bhsplines.bases.common import CommonBasis
from bhsplines.priors.laws import ScaleLaw, standard_normal_logpdf
from bhsplines.runtime.arrays import Array, namespace, pytree, row, static


@pytree
class Term:
    """A function sum_j c_j B_j(x) whose coefficients c are linear in parameters v ~ N(0, s^2 I).

    Tables have one row for each level that the prior allows, and `level` below is such a row's
    index. Parameters are ordered by frequency, so v[j] means much the same at every level. Those
    that a level does not use are padding: they keep their normal law and change nothing.
    """

    axis_levels: Array  # (levels, d): the number of intervals, or of series terms, on each axis
    log_level_prior: Array  # (levels,)
    modes: tuple[Array, ...]  # per axis, (levels, coefficient, frequency)
    weights: Array  # (levels, size): each parameter's prior sd over s; zero for padding
    centre: Array  # (levels, size): centre @ v is taken off every coefficient
    scale: ScaleLaw | None  # None: s = 1
    basis: Basis = static()
    widening: ClassVar[float] = 2.0  # how far frames allow for skewed posteriors; see `TermFrame.place`

    @property
    def size(self) -> int:
        """The padded number of parameters, and of coefficients."""
        return math.prod(self.basis.shape)

    @property
    def is_linear(self) -> bool:
        """Whether the likelihood sees a linear map of normal parameters, so that frames are closed-form."""
        return True

    def coefficients(self, v: Array, level: Array) -> Array:
        """The basis coefficients, flat and padded."""
        modes = [row(table, level) for table in self.modes]
        grid = along_each_axis(modes, (row(self.weights, level) * v).reshape(self.basis.shape))
        return grid.ravel() - row(self.centre, level) @ v

    @functools.cached_property
    def matrices(self) -> list[np.ndarray]:
        """`coefficients` at each level as a NumPy matrix, (coefficient, parameter that the level uses)."""
        found = []
        for level, (weights, centre) in enumerate(zip(self.weights, self.centre, strict=True)):
            modes, constant = self._modes_and_constant(level)
            used = np.flatnonzero(weights)
            found.append(modes[:, used] * weights[used] - constant[:, None] * centre[used])
        return found

    def _modes_and_constant(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of each frequency, and of the function that is one everywhere."""
        return functools.reduce(np.kron, [table[level] for table in self.modes]), np.ones(self.size)

    def log_prior(self, v: Array, level: Array, log_scale: Array) -> Array:
        """log p(v | level, s), padding and normalising constants included."""
        return standard_normal_logpdf(v * jnp.exp(-log_scale)) - self.size * log_scale

    def log_hyperprior(self, level: Array, log_scale: Array) -> Array:
        """log p(level, log s)."""
        of_scale = 0.0 if self.scale is None else self.scale.log_scale_logpdf(log_scale)
        return row(self.log_level_prior, level) + of_scale

    def draw(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Independent draws from the prior: level indices, scales, and coefficients (size, self.size)."""
        levels = rng.choice(len(self.axis_levels), size, p=np.exp(self.log_level_prior))
        scales = np.ones(size) if self.scale is None else self.scale.draw_scale(rng, size)
        coefficients = [s * self._draw_coefficients(rng, k) for k, s in zip(levels, scales, strict=True)]
        return levels, scales, np.array(coefficients)

    def _draw_coefficients(self, rng: np.random.Generator, level: int) -> np.ndarray:
        return self.coefficients(rng.standard_normal(self.size), level)

    def centred_on(self, x: np.ndarray) -> Self:
        """The same term shifted to average zero over the points `x` (points, d). Needs splines."""
        averages = CommonBasis.of(self.basis, self.axis_levels).averages(x.T, self.axis_levels)
        centre = [
            along_each_axis(
                [table[level].T for table in self.modes], average.reshape(self.basis.shape)
            ).ravel()
            for level, average in enumerate(averages)
        ]
        return dataclasses.replace(self, centre=self.weights * np.array(centre))

    def neighbours(self) -> Array:
        """For each level, the levels one step down and up each axis, or itself at an end: (levels, 2 d)."""
        count, d = self.axis_levels.shape
        if d == 1:  # by the order of the rows, as several may share a level
            return np.clip(np.arange(count)[:, None] + np.array([[-1, 1]]), 0, count - 1)
        steps = jnp.concatenate([-jnp.eye(d, dtype=int), jnp.eye(d, dtype=int)])
        offset = self.axis_levels[None] - self.axis_levels[:, None]
        shared = jnp.all(self.axis_levels == self.axis_levels[:, :1])  # one level for all axes
        steps = jnp.where(shared, steps.sum(1, keepdims=True), steps)
        found = jax.vmap(lambda step: jnp.all(offset == step[None, None], axis=2), out_axes=1)(steps)
        return jnp.where(found.any(2), found.argmax(2), jnp.arange(len(offset))[:, None])


def along_each_axis(matrices: list[Array], grid: Array) -> Array:
    """Multiply axis i of `grid` by `matrices[i]`: their Kronecker product, never formed."""
    xp = namespace(grid, *matrices)
    for axis, matrix in enumerate(matrices):
        grid = xp.moveaxis(xp.tensordot(matrix, grid, (1, axis)), 0, axis)
    return grid


def cosine_modes(count: int, size: int) -> np.ndarray:
    """cos(pi j (i + 1/2) / count) for i, j < count, padded with zeros to (size, size)."""
    index = np.arange(count)
    return np.pad(np.cos(np.pi * np.outer(index + 0.5, index) / count), (0, size - count))
