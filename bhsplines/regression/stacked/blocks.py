"""From a stack's columns to its two blocks, on the unit-free scale that `Units` gives one data set."""

from typing import NamedTuple

import numpy as np

from bhsplines.bases.design_matrix import StackedMatrix
from bhsplines.priors import LinearPrior
from bhsplines.regression.pilot.designs import SigmaDesign
from bhsplines.regression.stacked.plan import Stack
from bhsplines.regression.standardise import (
    HIGH_LEVERAGE,
    INTERCEPT_SD,
    SLOPE_SD,
    normal_prior,
    sigma_slopes,
)
from bhsplines.regression.ties import Ties
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import matvec, totals, vecmat
from bhsplines.samplers.blocks.columns import Columns, Layout
from bhsplines.samplers.blocks.ridge import inverse_root

# Factorising a Gram matrix twice is as exact as QR up to a condition number of 1e7. Well short of that, and
# of where an offset hides a column's digits, the data set goes to `inputs.rank`, which also names the cause.
CONDITION, CONDITION_WITH_OFFSET = 1e5, 1e10


class StackedBlocks(NamedTuple):
    """The `TwoBlocks` of a stack, and the way back to the data's units."""

    y: Array
    weight: Array
    ties: Ties
    blur: Array
    mean: Columns
    sigma: SigmaDesign
    mean_prior: LinearPrior
    sigma_prior: LinearPrior
    origin: Array  # beta = origin + matrix b
    matrix: Array
    slopes: Array  # from sigma's unit-free parameters to the coefficients of its unshrunk columns
    averages: list[Array | None]  # of the common basis over the rows, for a term of the mean that is centred
    is_unusual: Array  # nearly collinear, or decided by rows of high leverage
    groups: None = None  # dependent rows are fitted alone
    dependence: None = None
    tempering: None = None

    @classmethod
    def of(cls, stack: Stack) -> "StackedBlocks":
        xp, plan, is_present = namespace(stack.y), stack.plan, stack.weight > 0
        p, rows, present = plan.mean_columns, is_present.sum(1, keepdims=True), 1.0 * is_present
        weight = stack.weight * (rows / stack.weight.sum(1, keepdims=True))
        both = xp.concatenate([stack.mean_linear.mT, stack.y[..., None]], axis=2)
        white, matrix, is_clear = _whitened(both, weight / rows, plan.intercept)
        is_clear &= _whitened(stack.sigma_linear.mT, present / rows, True)[2]
        sd, linear, y = 1 / matrix[:, p, p], white[..., :p], white[..., p]
        origin, matrix = -matrix[:, :p, p] * sd[:, None], matrix[:, :p, :p] * sd[:, None, None]
        ties, (of_mean, of_sigma), first = (
            Ties.of_stack(stack.y, sd, is_present),
            plan.layouts,
            len(plan.mean_terms),
        )

        parts, averages = [linear], list[Array | None]()
        for term, space, x, by in zip(plan.mean_terms, of_mean.spaces, stack.x, stack.by, strict=False):
            design, by = space.common.dense(x), present if by is None else by
            own, by = 1.0 * (by != 0), by / sd[:, None] if term.is_absolute else by
            averages.append(vecmat(own / own.sum(1, keepdims=True), design) if term.centred else None)
            parts.append((design - averages[-1][:, None] if term.centred else design) * by[..., None])  # type: ignore[index]

        columns = stack.sigma_linear.mT[..., np.array(plan.unshrunk[1:], int)]
        centres, slopes = sigma_slopes(columns, present)
        columns = xp.concatenate([present[..., None], (columns - centres[:, None]) * slopes[:, None]], axis=2)
        sds = np.append(INTERCEPT_SD, np.full(slopes.shape[1], SLOPE_SD))
        return cls(
            y,
            weight,
            ties,
            ties.floor[:, None],
            _columns(of_mean, parts),
            _sigma_design(
                of_sigma,
                columns * present[..., None],
                stack.x[first:],
                stack.by[first:],
                stack.point,
                plan.points,
            ),
            LinearPrior(*normal_prior(plan.beta_prior, origin, matrix)),
            LinearPrior(np.diag(1 / sds), 0 * sds),
            origin,
            matrix,
            slopes,
            averages,
            ~is_clear | _is_misled(linear, y, weight),
        )


def _whitened(columns: Array, share: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Columns that are orthonormal under `share`, the triangle that makes them, and whether it is sure."""
    xp, eye = namespace(columns), np.eye(columns.shape[2])
    # Taking out a typical value keeps the digits of a column such as Unix time.
    shift = vecmat(share, columns) * (1 - eye[0]) * intercept
    columns = (columns - shift[:, None]) * (share > 0)[..., None]
    sizes = xp.sqrt(vecmat(share, columns**2))
    is_clear = xp.all((sizes > 1e-100) & (sizes < 1e100), axis=1)
    sizes = xp.where(is_clear[:, None], sizes, 1.0)
    columns, matrix = columns / sizes[:, None], (eye - eye[:, :1] * shift[:, None]) / sizes[:, None]
    condition = []
    for _ in range(2):
        root = inverse_root(StackedMatrix(columns).gram(share), 1e-14)
        columns, matrix = columns @ root, matrix @ root
        condition.append(xp.abs(root).max((1, 2)))
    offset = (xp.abs(shift) / sizes).max(1)
    return (
        columns,
        matrix,
        is_clear & (condition[0] < CONDITION) & (condition[0] * offset < CONDITION_WITH_OFFSET),
    )


def _is_misled(columns: Array, y: Array, weight: Array) -> Array:
    """Whether least squares without the rows of high leverage is far off, as in `Starts`."""
    xp, matrix = namespace(y), StackedMatrix(columns)
    is_low = xp.vecdot(columns, columns) * weight <= HIGH_LEVERAGE * columns.shape[2]
    share = weight * is_low / weight.sum(1, keepdims=True)
    root = inverse_root(matrix.gram(share), 1e-14)
    other = matvec(root, vecmat(matrix.sums(share * y), root))
    return ~(xp.vecdot(other, other) <= 1)


def _columns(layout: Layout, parts: list[Array]) -> Columns:
    columns = Columns(
        layout.linear_size, layout.spaces, StackedMatrix(namespace(*parts).concatenate(parts, 2))
    )
    _ = columns.of_parameters  # cached now, or a traced one would be left over from inside a loop
    return columns


def _sigma_design(
    layout: Layout, linear: Array, x: tuple, by: tuple, point: Array | None, points: int
) -> SigmaDesign:
    """`linear` starts with a column that is one for the rows, and zero for padding."""
    sizes: Array = 1.0
    if point is not None:
        xp = namespace(linear)
        sizes = xp.maximum(totals(point, xp.ones(point.shape), points), 1)
        linear, x = (
            totals(point, linear, points) / sizes[..., None],
            tuple(totals(point, u, points) / sizes for u in x),
        )
    parts = [
        space.common.dense(u) * (linear[..., 0] if own is None else own)[..., None]
        for space, u, own in zip(layout.spaces, x, by, strict=True)
    ]
    return SigmaDesign(_columns(layout, [linear, *parts]), point, sizes)
