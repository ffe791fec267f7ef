"""Sample a stack's two blocks from its pilot: one after the other if it is robust, and else jointly."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bhsplines.regression.one_block import MOST_CORRELATED, places_of
from bhsplines.regression.pilot import rounds
from bhsplines.regression.pilot.rounds import MeanFit, Pilot, SigmaFit
from bhsplines.regression.pilot.squares import Squares
from bhsplines.regression.robust.mean_block import sandwich
from bhsplines.regression.robust.sigma_block import sigma_from_draws
from bhsplines.regression.robust.stages import ByRow, weigh_rows
from bhsplines.regression.stacked.blocks import StackedBlocks
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import matvec, until
from bhsplines.samplers.blocks import ridge
from bhsplines.samplers.blocks.columns import Columns, Layout, Quadratic
from bhsplines.samplers.blocks.stacked import Chains, Kept, StackedProposal
from bhsplines.samplers.blocks.tables import Table
from bhsplines.samplers.diagnostics import CACHED_VALUES
from bhsplines.samplers.linalg import symmetric_eigh

NORMAL_ROUNDS = 2  # from the robust pilot to the normal model's, which is near it
SPARSE_SHARE = 0.2  # of a design's entries; with fewer that are not zero, a sparse product is the quicker


class Sampled(NamedTuple):
    mean: Kept
    sigma: Kept
    tables: list[Table]  # the mean's terms, then sigma's
    rows: ByRow | None  # only a robust fit has them


def robustly(blocks: StackedBlocks, pilot: Pilot, of_mean: Chains, of_sigma: Chains) -> Sampled:
    columns, quadratic = blocks.sigma.columns, _expansion(blocks, pilot.squares, pilot.sigma)
    count, square, _, _ = rounds.at_points(blocks.sigma, pilot.squares, pilot.sigma)

    def log_density(data: Any, theta: Array) -> Array:
        design, of_count, square = data
        xp, matrix = namespace(theta), _for_products(design)
        total = _in_parts(lambda part: square @ xp.exp(matrix @ part), theta, len(square))
        return _log_prior(blocks.sigma_prior.root, 0.0, theta) - theta @ of_count - total / 2

    first = StackedProposal.of(columns, quadratic, pilot.log_scale)
    sigma = first.sample(
        columns, log_density, (-2 * columns.matrix.dense, columns.matrix.sums(count), square), of_sigma
    )

    fitted, own_pull = sigma_from_draws(blocks.sigma, pilot, sigma.flat.theta.mT)
    weighted, by_row = weigh_rows(blocks, pilot, fitted, own_pull)
    quadratic = sandwich(blocks.ties, weighted, fitted.spread).with_prior(blocks.mean_prior)
    second = StackedProposal.of(blocks.mean, quadratic, weighted.log_scale)
    mean = second.sample(blocks.mean, _gaussian if blocks.mean.spaces else None, quadratic, of_mean)
    return Sampled(mean, sigma, second.tables + first.tables, by_row)


def jointly(blocks: StackedBlocks, pilot: Pilot, chains: Chains) -> Sampled:
    """Under normal errors."""
    xp, y, weight, (mean, sigma) = (
        namespace(blocks.y),
        blocks.y,
        blocks.weight,
        (blocks.mean, blocks.sigma.columns),
    )
    present, one = 1.0 * (weight > 0), xp.ones_like(y[:, :1])

    def normal_round(_: Array, last: tuple) -> tuple[tuple, tuple, Array]:
        fit = MeanFit.of(mean, y, weight / last[0].variance, last[1])
        squares = Squares(
            present, weight * (fit.residual**2 + fit.variance) + present * blocks.blur**2, one, one
        )
        fitted, log_scale = rounds.fit_sigma(blocks, squares, last[0], last[2])
        return (fitted, fit.log_scale, log_scale), (squares,), one[:, 0] < 0

    start = pilot.sigma, pilot.mean.log_scale, pilot.log_scale
    (fitted, *log_scales), (squares,), _ = until(normal_round, start, NORMAL_ROUNDS)
    precision = weight / fitted.variance
    of_mean = Quadratic(mean.matrix.gram(precision), mean.matrix.sums(precision * y)).with_prior(
        blocks.mean_prior
    )
    of_sigma = _expansion(blocks, squares, fitted)

    layout = Layout(mean.linear_size + sigma.linear_size, mean.spaces + sigma.spaces)
    at_mean, at_sigma, _ = places_of(layout, mean, sigma, [mean.size, sigma.size])
    order = np.argsort(np.append(at_mean, at_sigma))
    gram, score = _coupled((mean, sigma), (of_mean, of_sigma), log_scales, y, precision)
    quadratic = Quadratic(gram[:, order[:, None], order], score[:, order])

    def log_density(data: Any, theta: Array) -> Array:
        to_mean, to_eta, of_count, y, blurs, root, target = data
        to_mean, to_eta = _for_products(to_mean), _for_products(to_eta)

        def total(part: Array) -> Array:
            squares = to_mean @ part[at_mean]
            squares -= y[:, None]
            squares *= squares
            squares += blurs[:, None]
            squares *= xp.exp(to_eta @ part[at_sigma])
            return np.ones(len(y)) @ squares / 2 + of_count @ part[at_sigma]

        log_prior = _log_prior(root, target, theta) + _log_prior(
            blocks.sigma_prior.root, 0.0, theta[:, len(root) :]
        )
        return log_prior - _in_parts(total, theta, len(y))

    scale = xp.sqrt(weight)
    data = (
        mean.matrix.dense * scale[..., None],
        -2 * sigma.matrix.dense,
        sigma.matrix.sums(present),
        y * scale,
        present * blocks.blur**2,
        blocks.mean_prior.root + 0 * blocks.matrix,
        blocks.mean_prior.target + 0 * blocks.origin,
    )
    proposal = StackedProposal.of(layout, quadratic, xp.concatenate(log_scales, axis=1))
    kept, first = proposal.sample(layout, log_density, data, chains), len(mean.spaces)
    of_blocks = (
        kept._replace(
            theta=kept.theta[..., at], level=kept.level[..., own], log_scale=kept.log_scale[..., own]
        )
        for at, own in ((at_mean, slice(first)), (at_sigma, slice(first, None)))
    )
    return Sampled(next(of_blocks), next(of_blocks), proposal.tables, None)


def _coupled(
    sides: tuple[Columns, Columns],
    quadratics: tuple[Quadratic, Quadratic],
    log_scales: list,
    y: Array,
    precision: Array,
) -> Quadratic:
    """The two sides' expansions end to end, with the observed curvature between them.

    That need not leave a positive matrix, so it is kept to the directions that the data inform, and below a
    correlation of one.
    """
    xp, centres, roots = namespace(y), [], []
    for side, quadratic, log_scale in zip(sides, quadratics, log_scales, strict=True):
        fit = ridge.solve(side, side.in_parameters(quadratic), log_scale)
        centres.append(side.top.T.after(fit.parameters))
        roots.append(side.top.T.after(fit.root.mT).mT)
    weight = 2 * precision * (y - sides[0].matrix @ centres[0])
    whitened = (sides[0].matrix @ roots[0]).mT @ ((sides[1].matrix @ roots[1]) * weight[..., None])
    values, vectors = symmetric_eigh(whitened @ whitened.mT)
    whitened = (
        (vectors * (MOST_CORRELATED / xp.sqrt(values.clip(MOST_CORRELATED**2)))[:, None])
        @ vectors.mT
        @ whitened
    )
    (one, two) = quadratics
    cross = (one.gram @ roots[0]) @ whitened @ (two.gram @ roots[1]).mT
    scores = one.score + matvec(cross, centres[1]), two.score + matvec(cross.mT, centres[0])
    return Quadratic(xp.block([[one.gram, cross], [cross.mT, two.gram]]), xp.concatenate(scores, axis=1))


def _expansion(blocks: StackedBlocks, squares: Squares, fitted: SigmaFit) -> Quadratic:
    count, square, eta, spread = rounds.at_points(blocks.sigma, squares, fitted)
    ratio = square * namespace(eta).exp(2 * (spread - eta))
    return rounds.expansion(blocks.sigma.columns.matrix, count, ratio, eta).with_prior(blocks.sigma_prior)


def _log_prior(root: Array, target: Array, theta: Array) -> Array:
    """Of the leading entries of each proposal, as in `LinearPrior`."""
    gap = theta[:, : len(root)] @ root.T - target
    return -namespace(theta).vecdot(gap, gap) / 2


def _gaussian(quadratic: Quadratic, theta: Array) -> Array:
    xp = namespace(theta)
    centre = theta.mean(0)  # about which a sharp likelihood keeps its digits
    step = theta - centre
    return xp.vecdot(step, quadratic.score - matvec(quadratic.gram, centre) - step @ quadratic.gram / 2)


def _for_products(design: Array) -> Any:
    """One lane's design, sparse where NumPy gains by that. A GPU's dense products cost next to nothing."""
    if namespace(design) is not np or (at := np.flatnonzero(design)).size >= SPARSE_SHARE * design.size:
        return design
    starts = np.searchsorted(at, design.shape[1] * np.arange(len(design) + 1))
    return sparse.csr_array((design.take(at), at % design.shape[1], starts), design.shape)


def _in_parts(fn: Callable[[Array], Array], theta: Array, rows: int) -> Array:
    """`fn(theta')`, which NumPy takes a few proposals at a time, so that their rows stay in the cache."""
    if namespace(theta) is not np:
        return fn(theta.T)
    step = max(CACHED_VALUES // rows, 32)
    return np.concatenate([fn(theta[start : start + step].T) for start in range(0, len(theta), step)])
