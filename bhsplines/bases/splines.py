"""B-splines on equal intervals of [0, 1], and their tensor products.

Every function takes NumPy or JAX arrays and answers in kind. The level may be traced: arrays are
padded to a fixed size, so a change of level never recompiles. Outside [0, 1] the end polynomials
continue, as in SciPy.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from bhsplines import checks
from bhsplines.errors import InputError
from bhsplines.runtime.arrays import Array, namespace


def local_basis(x: Array, level: Array, order: int, clamped: bool) -> tuple[Array, list[Array]]:
    """The interval of each x, and the `order` B-splines that are not zero there."""
    xp = namespace(x, level)
    position = xp.asarray(x) * level * 1.0  # in units of one interval, so the knots are integers
    start = xp.clip(xp.floor(position), 0, level - 1)
    if clamped:
        values = de_boor(position, lambda offset: xp.clip(start + offset, 0, level), order)
    else:
        values = de_boor(position - start, lambda offset: offset, order)
    return start.astype(xp.int32), values


def de_boor(x: Array, knot: Callable[[int], Array], order: int) -> list[Array]:
    """The B-splines that are not zero at `x`, which lies between `knot(0)` and `knot(1)`."""
    values = [namespace(x).ones_like(x)]
    for degree in range(1, order):
        raised, carried = [], 0.0
        for i, value in enumerate(values):
            left, right = knot(i + 1 - degree), knot(i + 1)
            share = value * (1 / (right - left))
            raised.append(carried + (right - x) * share)
            carried = (x - left) * share
        values = [*raised, carried]
    return values


def _check(x: Array, levels: Any, order: int, shape: Sequence[int | None]) -> None:
    """Refuse what would index past the coefficients. A traced level is the caller's to keep in range."""
    checks.integer("order", order)
    if x.ndim != 2 or not x.shape[1] == len(levels) == len(shape):
        raise InputError(
            f"x must be (points, d), with d levels and d axes of coefficients; got x of shape {x.shape}, "
            f"{len(levels)} level(s) and {len(shape)} axis or axes."
        )
    for level, size in zip(levels, shape, strict=True):
        if not isinstance(level, jax.core.Tracer):
            checks.integer("level", np.asarray(level).item())
            if size is not None and size < level + order - 1:
                raise InputError(
                    f"Level {level} at order {order} needs {level + order - 1} functions, not {size}."
                )


def bspline_basis(
    x: Array, level: Array, *, order: int = 4, clamped: bool = True, size: int | None = None
) -> Array:
    """Evaluate the `level + order - 1` B-splines on `level` equal intervals of [0, 1].

    Parameters
    ----------
    x
        Points, of any shape.
    level
        The number of intervals K.
    order
        Degree plus one: 4 is cubic.
    clamped
        Repeat the end knots, as Zhao (2015) does. Otherwise the knots go on evenly beyond [0, 1].
    size
        Pad the last axis with zeros to this length. Needed when `level` is traced.

    Returns
    -------
    An array of shape `x.shape + (size,)` that sums to one over its last axis.

    Examples
    --------
    >>> bspline_basis([0.0, 0.25, 1.0], 2, order=2)
    array([[1. , 0. , 0. ],
           [0.5, 0.5, 0. ],
           [0. , 0. , 1. ]])
    """
    xp = namespace(x, level)
    _check(np.empty((0, 1)), [level], order, [size])
    start, values = local_basis(x, level, order, clamped)
    index = xp.arange(level + order - 1 if size is None else size, dtype=xp.int32)
    offset = index.reshape((1,) * start.ndim + (-1,)) - start[..., None]
    basis = xp.zeros(offset.shape, values[0].dtype)
    for i, value in enumerate(values):
        basis = xp.where(offset == i, value[..., None], basis)
    return basis


def tensor_basis(
    x: Array, levels: Array, *, order: int = 4, clamped: bool = True, shape: Sequence[int] | None = None
) -> Array:
    """Evaluate the products of B-splines along each of d axes: equation (16) of Zhao (2015).

    `x` is (points, d), `levels` holds the number of intervals on each axis, and `shape` their
    padded sizes. The result is (points, prod(shape)), with the last axis varying fastest.
    """
    x = namespace(x, levels).asarray(x)
    sizes = [None] * len(levels) if shape is None else shape
    _check(x, levels, order, sizes)
    factors = (
        bspline_basis(x[:, axis], levels[axis], order=order, clamped=clamped, size=size)
        for axis, size in enumerate(sizes)
    )
    return functools.reduce(
        lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(x), a.shape[1] * b.shape[1]), factors
    )


def tensor_spline(
    coefficients: Array, x: Array, levels: Array, *, order: int = 4, clamped: bool = True
) -> Array:
    """Evaluate a tensor-product spline at `x` (points, d).

    `coefficients` has one axis per covariate; entries past `level + order - 1` are padding and are
    ignored. This touches only the `order ** d` coefficients that matter at each point.
    """
    xp = namespace(coefficients, x, *jax.tree.leaves(levels))
    evaluate = _local_sum if xp is np else _differentiable_sum
    coefficients, x = xp.asarray(coefficients) * 1.0, xp.asarray(x)
    _check(x, levels, order, coefficients.shape)
    return evaluate(coefficients, x, xp.asarray(levels), order, clamped)


def _local_sum(coefficients: Array, x: Array, levels: Array, order: int, clamped: bool) -> Array:
    shape, flat = coefficients.shape, coefficients.ravel()

    def look_up(index: Array) -> Array:
        if namespace(flat) is np:
            return flat[index]
        return flat.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    starts, values = zip(
        *(local_basis(x[:, axis], levels[axis], order, clamped) for axis in range(len(shape))), strict=True
    )
    corner = sum(map(operator.mul, starts, strides))
    return sum(
        look_up(corner + sum(map(operator.mul, steps, strides)))
        * math.prod(map(list.__getitem__, values, steps))
        for steps in itertools.product(range(order), repeat=len(shape))
    )


def _local_sum_jvp(order: int, clamped: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The gradient of a look-up is a scatter, whose sums a GPU adds in no fixed order. There, go dense."""
    (coefficients, x, levels), (of_coefficients, of_x, _) = primals, tangents
    value, tangent = _differentiable_sum(*primals, order, clamped), 0.0

    def dense(c: Array) -> Array:
        return (tensor_basis(x, levels, order=order, clamped=clamped, shape=c.shape) * c.reshape(1, -1)).sum(
            1
        )

    if not isinstance(of_coefficients, SymbolicZero):
        local = functools.partial(_local_sum, x=x, levels=levels, order=order, clamped=clamped)
        tangent += jax.lax.platform_dependent(of_coefficients, cpu=local, default=dense)
    if not isinstance(of_x, SymbolicZero):
        tangent += jax.jvp(lambda x: _local_sum(coefficients, x, levels, order, clamped), (x,), (of_x,))[1]
    return value, tangent


_differentiable_sum = jax.custom_jvp(_local_sum, nondiff_argnums=(3, 4))
_differentiable_sum.defjvp(_local_sum_jvp, symbolic_zeros=True)


def bspline(coefficients: Array, x: Array, level: Array, *, order: int = 4, clamped: bool = True) -> Array:
    """Evaluate sum_j coefficients[j] B_j(x) at points `x` of any shape.

    Coefficients past `level + order - 1` are padding and are ignored.

    Examples
    --------
    >>> bspline([0.0, 1.0, 4.0, 99.0], [0.25, 1.0], 2, order=2)
    array([0.5, 4. ])
    """
    x = namespace(coefficients, x, level).asarray(x)
    return tensor_spline(coefficients, x.reshape(-1, 1), [level], order=order, clamped=clamped).reshape(
        x.shape
    )


def quadrature(level: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`size` Gauss-Legendre nodes and weights on [0, 1], shared evenly among `level` intervals."""
    nodes, weights = np.polynomial.legendre.leggauss(size // level)
    padding = (0, size % level)
    x = (np.arange(level)[:, None] + (nodes + 1) / 2) / level
    return np.pad(x.ravel(), padding), np.pad(np.tile(weights, level) / (2 * level), padding)


@dataclass(frozen=True)
class SplineBasis:
    """Tensor-product B-splines as a `Basis`, padded to `shape` functions along each axis."""

    shape: tuple[int, ...]
    order: int = 4
    clamped: bool = True

    def features(self, x: Array) -> Array:
        return x.T

    def design(self, features: Array, levels: Array) -> Array:
        return tensor_basis(features.T, levels, order=self.order, clamped=self.clamped, shape=self.shape).T

    def evaluate(self, coefficients: Array, features: Array, levels: Array) -> Array:
        grid = coefficients.reshape(self.shape)
        return tensor_spline(grid, features.T, levels, order=self.order, clamped=self.clamped)
