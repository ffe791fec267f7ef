"""The stages of `robust.stages` for a stack, as one pure function that runs in NumPy or compiled."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bhsplines.regression.caps import has_cycle
from bhsplines.regression.pilot import rounds
from bhsplines.regression.pilot.wild import wild_responses
from bhsplines.regression.robust.mean_block import sandwich
from bhsplines.regression.robust.sigma_block import sigma_from_draws
from bhsplines.regression.robust.stages import ByRow, weigh_rows
from bhsplines.regression.stacked.blocks import StackedBlocks
from bhsplines.regression.stacked.plan import Plan, Stack, TermPlan
from bhsplines.results.marginals import Marginals
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import matvec, vecmat
from bhsplines.samplers.blocks.columns import Layout, Quadratic
from bhsplines.samplers.blocks.stacked import Chains, Kept, StackedProposal
from bhsplines.samplers.diagnostics import CACHED_VALUES, diagnose_with_tails
from bhsplines.samplers.whitened import probe_points

MAX_ROUNDS = 12  # of the pilot. Every lane waits for the slowest, so one that needs more is fitted alone


class Mixing(NamedTuple):
    """How one block's chains did. The first three are by monitored column, as in `joint.monitor`."""

    ess: Array
    r_hat: Array
    tail_ess: Array
    weight_ess: Array
    acceptance: Array


class Outline(NamedTuple):
    """What is always kept of a stack: enough to judge each lane, and to summarise it."""

    beta: Marginals
    gamma: Marginals  # without the intercept
    mixing: tuple[Mixing, Mixing]  # the mean's, then sigma's
    level_laws: list[Array]  # per term, (lane, 2, level): by its table, and by the draws
    has_cycle: list[Array]
    is_unusual: Array  # it needs a step that only a single fit has


class Detail(NamedTuple):
    """What a whole fit needs besides."""

    mean: Kept
    sigma: Kept
    averages: list[Array | None]
    rows: ByRow


def run_on_host(stack: Stack) -> tuple[Outline, Detail]:
    with np.errstate(
        all="ignore"
    ):  # a proposal that overflows is rejected, and a lane of NaN is fitted alone
        return fit_stack(stack)


def fit_stack(stack: Stack) -> tuple[Outline, Detail]:
    xp, plan, blocks = namespace(stack.y), stack.plan, StackedBlocks.of(stack)
    of_mean, of_sigma = (Chains(stack.key[:, i], plan.chains, plan.draws, plan.tries) for i in range(2))
    may_be_wild = wild_responses(blocks.ties) & plan.finds_wild_rows
    start = rounds.Start.at_least_squares(blocks, may_be_wild)
    pilot = rounds.alternate(blocks, start, rounds.WILD_ROUNDS, plan.finds_wild_rows, most=MAX_ROUNDS)

    sigma_proposal, sigma = _sample_sigma(blocks, pilot, of_sigma)
    fitted, own_pull = sigma_from_draws(blocks.sigma, pilot, _flat(sigma.theta).mT)
    weighted, by_row = weigh_rows(blocks, pilot, fitted, own_pull)
    quadratic = sandwich(blocks.ties, weighted, fitted.spread).with_prior(blocks.mean_prior)
    mean_proposal = StackedProposal.of(blocks.mean, quadratic, weighted.log_scale)
    mean = mean_proposal.sample(blocks.mean, _gaussian if plan.mean_terms else None, quadratic, of_mean)

    beta = blocks.origin[..., None] + blocks.matrix @ _flat(mean.theta)[..., : plan.mean_columns].mT
    gamma, intercept = _gamma(plan, blocks, _flat(sigma.theta)), _flat(sigma.theta)[:, None, :, 0]
    has_curves = any(not term.columns for term in plan.sigma_terms)
    mixing = (
        _mixing(mean, [beta, *_monitored(plan.mean_terms, blocks.mean, mean, 0.0, blocks.averages)]),
        _mixing(
            sigma,
            [
                gamma,
                *([] if has_curves else [intercept]),
                *_monitored(plan.sigma_terms, blocks.sigma.columns, sigma, intercept),
            ],
        ),
    )
    scores = rounds.cycle_scores(pilot)
    outline = Outline(
        Marginals.of(beta, *mixing[0][:2]),
        Marginals.of(gamma, *mixing[1][:2]),
        mixing,
        [*_level_laws(mean_proposal, mean), *_level_laws(sigma_proposal, sigma)],
        [
            has_cycle(x, by, scores[i >= len(plan.mean_terms)], term.cap)
            for i, (term, x, by) in enumerate(zip(plan.terms, stack.x, stack.by, strict=True))
        ],
        blocks.is_unusual | xp.any(may_be_wild | pilot.is_wild, axis=1) | ~pilot.is_settled,
    )
    return outline, Detail(mean, sigma, blocks.averages, by_row)


def _sample_sigma(blocks: StackedBlocks, pilot: rounds.Pilot, chains: Chains) -> tuple[StackedProposal, Kept]:
    xp, columns, prior = namespace(blocks.y), blocks.sigma.columns, blocks.sigma_prior
    count, square, eta, spread = rounds.at_points(blocks.sigma, pilot.squares, pilot.sigma)
    quadratic = rounds.expansion(columns.matrix, count, square * xp.exp(2 * (spread - eta)), eta)
    proposal = StackedProposal.of(columns, quadratic.with_prior(prior), pilot.log_scale)

    def log_density(data: Any, theta: Array) -> Array:
        design, of_count, square = data
        gap = theta[:, : columns.linear_size] @ prior.root.T
        return -(theta @ of_count) - (_sum_of_exponentials(design, square, theta) + xp.vecdot(gap, gap)) / 2

    data = -2 * columns.matrix.dense, columns.matrix.sums(count), square
    return proposal, proposal.sample(columns, log_density, data, chains)


def _sum_of_exponentials(design: Array, weight: Array, theta: Array) -> Array:
    """weight @ exp(design @ theta), for each of the proposals."""
    if namespace(theta) is not np:
        return namespace(theta).exp(theta @ design.T) @ weight
    matrix, step = sparse.csr_array(design[weight > 0]), max(CACHED_VALUES // len(weight), 32)
    parts = (matrix @ theta[start : start + step].T for start in range(0, len(theta), step))
    return np.concatenate([weight[weight > 0] @ np.exp(part, out=part) for part in parts])


def _gaussian(quadratic: Quadratic, theta: Array) -> Array:
    step = theta - theta[0]  # about any one proposal, so that a sharp likelihood keeps its digits
    slope = quadratic.score - matvec(quadratic.gram, theta[0])
    return namespace(theta).vecdot(step, slope - step @ quadratic.gram / 2)


def _flat(values: Array) -> Array:
    """From (lane, chain, draw, size) to (lane, chain x draw, size)."""
    return values.reshape(len(values), values.shape[1] * values.shape[2], values.shape[3])


def _gamma(plan: Plan, blocks: StackedBlocks, theta: Array) -> Array:
    """Sigma's coefficients after the intercept: (lane, coefficient, draw)."""
    layout, order = blocks.sigma.columns, plan.unshrunk[1:]
    parts = [theta[..., 1 : layout.linear_size] * blocks.slopes[:, None]]
    for term, own in zip(plan.sigma_terms, layout.spans, strict=True):
        if term.columns:  # each category's effect, as contrasts with the first
            parts.append(theta[..., own.start + 1 : own.stop] - theta[..., own.start, None])
            order += term.columns
    return namespace(theta).concatenate(parts, axis=2).mT[:, np.argsort(order)]


def _monitored(
    terms: tuple[TermPlan, ...], layout: Layout, kept: Kept, offset: Array, averages: Any = None
) -> list[Array]:
    """The terms' part of `joint.monitor`, as (lane, column, draw) arrays."""
    xp, theta, columns = namespace(kept.theta), _flat(kept.theta), []
    for i, (term, space, own) in enumerate(zip(terms, layout.spaces, layout.spans, strict=True)):
        if not term.columns:
            probes = space.common.dense(probe_points(1)[:, 0])
            probes = probes - averages[i][:, None] if term.centred else probes
            level = xp.asarray(1.0 * space.term.axis_levels[:, 0])[_flat(kept.level)[:, None, :, i]]
            columns += [probes @ theta[..., own].mT + offset, level]
        columns.append(_flat(kept.log_scale)[:, None, :, i])
    return columns


def _mixing(kept: Kept, columns: list[Array]) -> Mixing:
    xp, (lanes, chains, draws, _) = namespace(kept.theta), kept.theta.shape
    flat = xp.concatenate(columns, axis=1).reshape(-1, chains, draws).transpose(1, 2, 0)
    log_weights = kept.log_weights.reshape(lanes, -1)
    weights = xp.exp(log_weights - log_weights.max(1, keepdims=True))
    return Mixing(
        *(a.reshape(lanes, -1) for a in diagnose_with_tails(flat)),  # type: ignore[call-arg]
        weights.sum(1) ** 2 / xp.vecdot(weights, weights),
        kept.is_accepted.mean((1, 2, 3), dtype=float),
    )


def _level_laws(proposal: StackedProposal, kept: Kept) -> list[Array]:
    xp, level, laws = namespace(kept.theta), _flat(kept.level), []
    for i, table in enumerate(proposal.tables):
        is_at = level[..., i, None] == np.arange(table.log_evidence.shape[1])
        shares = vecmat(np.full(level.shape[1], 1 / level.shape[1]), 1.0 * is_at)
        laws.append(xp.stack([table.probabilities.sum(2), shares], axis=1))
    return laws
