"""Refit a block's proposal to a first pool of weighted draws, then sample until it has converged."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.chains import BlockChains
from bhsplines.samplers.blocks.proposal import Pool, Proposal
from bhsplines.samplers.blocks.ridge import normalised
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import EXACT, INDEPENDENT, TOLERANCE, MixesPoorly, Monitor, Sampled, advance
from bhsplines.samplers.settings import Sampling

TRIAL = 512  # proposals of all chains, or twice as many once a refit is needed
GOOD = 0.5  # an importance ESS per proposal at which a refit costs more than it saves
POOR = 0.01  # and one at which moves with gradients are quicker
OFF_CENTRE = 0.1  # and one at which the expansion itself is refitted, which takes longer than the tables
REFITS = 3
PATIENCE = 8  # times the first draws; one long stay of a chain is sooner outweighed than started anew
STAYING = 0.12  # the chance that a draw repeats the last, which gives an ESS of about 3/4 of the draws
MOST_TRIES = 32

Expand = Callable[[np.ndarray, np.ndarray], Proposal]


class _Trial(NamedTuple):
    chains: BlockChains
    pool: Pool
    weights: np.ndarray  # they sum to one

    @property
    def efficiency(self) -> float:
        """The importance ESS per proposal."""
        return float(np.nan_to_num(1 / (self.weights @ self.weights) / len(self.weights)))

    @property
    def acceptance(self) -> float:
        """The rate that a long chain would have: the mean of min(w, w') over the mean of w."""
        count = len(self.weights)
        return float(np.nan_to_num(np.sort(self.weights) @ (2 * np.arange(count)[::-1] + 1) / count))

    @property
    def moving(self) -> float:
        """The rate at which a chain forgets its state, which uneven weights hold below the acceptance rate.

        For log-normal weights, the efficiency is between the square and the cube of that rate. The rate
        is much the steadier estimate of the two.
        """
        return self.acceptance**1.5


def sample_block(
    proposal: Proposal,
    likelihood: Any,
    monitor: Monitor,
    settings: Sampling,
    seed: np.random.SeedSequence,
    backend: Backend,
    *,
    expand: Expand | None = None,
    first: int | None = None,
    attempts: list[Attempt],
) -> Sampled:
    """Sample a block, and add what was tried to `attempts`.

    `expand(theta, weights)` makes a new proposal about weighted draws. Where it is given, the likelihood
    is not quadratic and another kernel stands by, for which `MixesPoorly` is raised.
    """
    if backend.precision == "float32" and likelihood is not None:
        backend = _in_float32_if_precise(proposal, likelihood, backend, attempts)
    if likelihood is None:
        chains, kernel = BlockChains(proposal, None, settings.chains, seed, backend), EXACT
    else:
        best = _refit(proposal, likelihood, settings.chains, seed, backend, expand, attempts)
        if expand and best.moving < POOR:
            attempts.append(Attempt(INDEPENDENT, best.acceptance, outcome="too few proposals were accepted"))
            raise MixesPoorly
        moving = np.clip(best.moving, 1e-3, 1 - STAYING)
        chains, kernel = best.chains, INDEPENDENT
        chains.tries = min(math.ceil(math.log(STAYING) / math.log1p(-moving) - 1e-9), MOST_TRIES)
    with settings.progress_bar() as bar:
        run = functools.partial(advance, chains, bar=bar, stage="sampling")
        attempt = Attempt(kernel, np.nan, proposals_per_draw=chains.tries)
        sampled = Sampled(
            run,
            monitor,
            settings,
            attempt,
            attempts,
            backend,
            PATIENCE * settings.draw_range(proposal.size)[0],
        )
        return sampled.until_converged(proposal.size, POOR if expand and not settings.draws else 0.0, first)


def _refit(
    proposal: Proposal,
    likelihood: Any,
    count: int,
    seed: np.random.SeedSequence,
    backend: Backend,
    expand: Expand | None,
    attempts: list[Attempt],
) -> _Trial:
    """The best of a few proposals, each fitted to the last one's weighted draws, with its chains warm."""
    trials: list[_Trial] = []
    for done, own in enumerate(seed.spawn(REFITS + 1)):
        chains = BlockChains(proposal, likelihood, count, own, backend)
        pool, log_weights = chains.trial(max(TRIAL * min(done + 1, 2) // count, 16))
        with np.errstate(invalid="ignore"):
            trials.append(last := _Trial(chains, pool, normalised(log_weights)))
        is_off_centre = expand is not None and last.efficiency < OFF_CENTRE and not done
        # One term's table is as good as the expansion; only other terms make it approximate.
        can_gain = is_off_centre or (len(proposal.tables) > 1 and 0 < last.efficiency < GOOD)
        has_stalled = done and last.acceptance < 1.05 * trials[-2].acceptance and last.acceptance > 0.35
        if not can_gain or has_stalled or done == REFITS or not last.efficiency:
            break
        attempts.append(Attempt(INDEPENDENT, last.acceptance, outcome="the proposal was refitted"))
        weights = np.minimum(last.weights, len(log_weights) ** -0.5)  # truncated as in Ionides (2008)
        weights /= weights.sum()
        proposal = (
            expand(proposal.theta(pool), weights)
            if expand and is_off_centre
            else proposal.corrected(pool, weights)
        )
    # A trial that met a large weight looks poor, but its refit has learnt from it.
    return (
        last
        if last.acceptance > 0.8 * max(t.acceptance for t in trials)
        else max(trials, key=lambda t: t.acceptance)
    )


def _in_float32_if_precise(
    proposal: Proposal, likelihood: Any, backend: Backend, attempts: list[Attempt]
) -> Backend:
    """Weigh the same proposals in both precisions, and compare those that could be accepted."""
    exact, rough = (
        BlockChains(proposal, likelihood, 1, np.random.SeedSequence(0), one).trial(64)[1]
        for one in (backend, backend.in_float32())
    )
    likely = exact >= np.median(exact)
    if np.ptp(rough[likely] - exact[likely]) <= TOLERANCE:
        return backend.in_float32()
    attempts.append(Attempt(INDEPENDENT, np.nan, outcome="float32 was not precise enough"))
    return backend
