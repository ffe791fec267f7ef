"""The stages of a regression for a stack, as one pure function that runs in NumPy or compiled."""

from typing import Any, NamedTuple

import numpy as np

from bhsplines.regression.caps import has_cycle
from bhsplines.regression.pilot import rounds
from bhsplines.regression.pilot.wild import wild_responses
from bhsplines.regression.robust.stages import ByRow
from bhsplines.regression.stacked import sampling
from bhsplines.regression.stacked.blocks import StackedBlocks
from bhsplines.regression.stacked.plan import Plan, Stack, TermPlan
from bhsplines.results.marginals import Marginals
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import totals
from bhsplines.samplers.blocks.columns import Layout
from bhsplines.samplers.blocks.stacked import Chains, Kept
from bhsplines.samplers.blocks.tables import Table
from bhsplines.samplers.stacks import Mixing
from bhsplines.samplers.whitened import probe_points

MAX_ROUNDS = 12  # of the pilot. Every lane waits for the slowest, so one that needs more is fitted alone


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
    rows: ByRow | None  # only a robust fit has them


def fit_stack(stack: Stack) -> tuple[Outline, Detail]:
    xp, plan, blocks = namespace(stack.y), stack.plan, StackedBlocks.of(stack)
    may_be_wild = wild_responses(blocks.ties) & plan.finds_wild_rows
    start = rounds.Start.at_least_squares(blocks, may_be_wild)
    pilot = rounds.alternate(blocks, start, rounds.WILD_ROUNDS, plan.finds_wild_rows, most=MAX_ROUNDS)

    first, second = (Chains(stack.key[:, i], plan.chains, plan.draws, plan.tries) for i in range(2))
    mean, sigma, tables, by_row = (
        sampling.robustly(blocks, pilot, first, second)
        if plan.is_robust
        else sampling.jointly(blocks, pilot, first)
    )

    beta = blocks.origin[..., None] + blocks.matrix @ mean.flat.theta[..., : plan.mean_columns].mT
    gamma, intercept = _gamma(plan, blocks, sigma.flat.theta), sigma.flat.theta[:, None, :, 0]
    alone = [intercept] * all(term.columns for term in plan.sigma_terms)
    mixing = (
        mean.mixing([beta, *_monitored(plan.mean_terms, blocks.mean, mean.flat, 0.0, blocks.averages)]),
        sigma.mixing(
            [gamma, *alone, *_monitored(plan.sigma_terms, blocks.sigma.columns, sigma.flat, intercept)]
        ),
    )
    scores, level = rounds.cycle_scores(pilot), xp.concatenate([mean.flat.level, sigma.flat.level], axis=2)
    outline = Outline(
        Marginals.of(beta, *mixing[0][:2]),
        Marginals.of(gamma, *mixing[1][:2]),
        mixing,
        [_level_laws(table, level[..., i]) for i, table in enumerate(tables)],
        [
            has_cycle(x, by, scores[i >= len(plan.mean_terms)], term.cap)
            for i, (term, x, by) in enumerate(zip(plan.terms, stack.x, stack.by, strict=True))
        ],
        blocks.is_unusual | xp.any(may_be_wild | pilot.is_wild, axis=1) | ~pilot.is_settled,
    )
    return outline, Detail(mean, sigma, blocks.averages, by_row)


def _gamma(plan: Plan, blocks: StackedBlocks, theta: Array) -> Array:
    """Sigma's coefficients after the intercept: (lane, coefficient, draw)."""
    layout, order = blocks.sigma.columns, plan.unshrunk[1:]
    parts = [theta[..., 1 : layout.linear_size] * blocks.slopes[:, None]]
    for term, own in zip(plan.sigma_terms, layout.spans, strict=True):
        if term.columns:  # each category's effect, as contrasts with the first
            parts.append(theta[..., own.start + 1 : own.stop] - theta[..., own.start, None])
            order += term.columns
    return namespace(theta).concatenate(parts, axis=2).mT[:, np.argsort(np.array(order, int))]


def _monitored(
    terms: tuple[TermPlan, ...], layout: Layout, kept: Kept, offset: Array, averages: Any = None
) -> list[Array]:
    """The terms' part of `joint.monitor`, as (lane, column, draw) arrays."""
    xp, theta, columns = namespace(kept.theta), kept.theta, []
    for i, (term, space, own) in enumerate(zip(terms, layout.spaces, layout.spans, strict=True)):
        if not term.columns:
            probes = space.common.dense(probe_points(1)[:, 0])
            probes = probes - averages[i][:, None] if term.centred else probes
            level = xp.asarray(1.0 * space.term.axis_levels[:, 0])[kept.level[:, None, :, i]]
            columns += [probes @ theta[..., own].mT + offset, level]
        columns.append(kept.log_scale[:, None, :, i])
    return columns


def _level_laws(table: Table, level: Array) -> Array:
    xp, rows = namespace(level), table.log_evidence.shape[1]
    return xp.stack(
        [table.probabilities.sum(2), totals(level, xp.ones(level.shape), rows) / level.shape[1]], 1
    )
