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

TRIAL = 256  # proposals of all chains; twice as many for several terms, and again once a refit is needed
GOOD = 0.5  # an importance ESS per proposal at which a refit costs more than it saves
POOR = 0.01  # and one at which moves with gradients are quicker
NEEDS_REMEDY = 0.3  # an acceptance rate at which more than the tables is worth changing
REFITS = 3
PATIENCE = 8  # times the first draws; one long stay of a chain is sooner outweighed than started anew
STAYING = 0.2  # the most chance that a draw repeats the last, at which the ESS is 2/3 of the draws
FULL_ESS = 0.85  # of the draws; with less, the first draws are made up to it
MOST_TRIES = 32

Remedy = Callable[[Proposal, Pool, np.ndarray], Proposal]


class Poor(NamedTuple):
    """Under what rates another kernel would converge sooner."""

    moving: float  # at which a chain forgets its state, in the trial
    ess_per_draw: float = 0.0


NEVER_POOR = Poor(0.0)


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

    @property
    def speed(self) -> float:
        """A proposal that fails is worth nothing, however cheap it is."""
        return (
            (self.moving + 1e-9)
            / self.chains.work
            * (1 if self.moving > 10 * POOR else self.moving / (10 * POOR) + 1e-9)
        )


def sample_block(
    proposal: Proposal,
    likelihood: Any,
    monitor: Monitor,
    settings: Sampling,
    seed: np.random.SeedSequence,
    backend: Backend,
    *,
    remedy: Remedy | None = None,
    first: int | None = None,
    attempts: list[Attempt],
    poor: Poor = NEVER_POOR,
) -> Sampled:
    """Sample a block, and add what was tried to `attempts`.

    `remedy` makes a better but costlier proposal, from weighted draws. If the jumps are `poor`, or cannot
    converge within the limit on the draws, `MixesPoorly` is raised for another kernel to take over.
    """
    if backend.precision == "float32" and likelihood is not None:
        backend = _in_float32_if_precise(proposal, likelihood, backend, attempts)
    if likelihood is None:
        chains, kernel = BlockChains(proposal, None, settings.chains, seed, backend), EXACT
    else:
        best = _refit(proposal, likelihood, settings.chains, seed, backend, remedy, attempts)
        if best.moving < poor.moving:
            attempts.append(Attempt(INDEPENDENT, best.acceptance, outcome="too few proposals were accepted"))
            raise MixesPoorly
        moving = np.clip(best.moving, 1e-3, 1 - STAYING)
        chains, kernel = best.chains, INDEPENDENT
        chains.tries = min(math.ceil(math.log(STAYING) / math.log1p(-moving) - 1e-9), MOST_TRIES)
        if not (first or settings.draws):
            staying, (least, most) = (
                min((1 - best.moving) ** chains.tries, STAYING),
                settings.draw_range(proposal.size),
            )
            first = min(max(least, math.ceil(least * FULL_ESS * (1 + staying) / (1 - staying))), most)
    least, limit = settings.draw_range(proposal.size)

    def is_poor(ess: float, count: int) -> bool:
        """Against one long stay of a chain, the ESS grows as the square of the draws; it cannot do better."""
        is_hopeless = ess * (limit / count) ** 2 < settings.target_ess
        return is_hopeless or (
            count >= PATIENCE * least and ess < poor.ess_per_draw * count * settings.chains
        )

    with settings.progress_bar() as bar:
        run = functools.partial(advance, chains, bar=bar, stage="sampling")
        attempt = Attempt(kernel, np.nan, proposals_per_draw=chains.tries)
        sampled = Sampled(run, monitor, settings, attempt, attempts, backend)
        return sampled.until_converged(
            proposal.size, is_poor if poor.moving and not settings.draws else None, first
        )


def _refit(
    proposal: Proposal,
    likelihood: Any,
    count: int,
    seed: np.random.SeedSequence,
    backend: Backend,
    remedy: Remedy | None,
    attempts: list[Attempt],
) -> _Trial:
    """The best of a few proposals, each fitted to the last one's weighted draws, with its chains warm."""
    best = None
    for done, own in enumerate(seed.spawn(REFITS + 1)):
        chains = BlockChains(proposal, likelihood, count, own, backend)
        pool, log_weights = chains.trial(
            max(TRIAL * (1 + (len(proposal.tables) > 1)) * min(done + 1, 2) // count, 16)
        )
        last = _Trial(chains, pool, normalised(log_weights))
        gain = np.inf if best is None else last.speed / best.speed
        # Acceptance rates are noisy, and each refit has learnt from more draws, so the last is preferred.
        best = last if best is None or gain > 0.75 else best
        # The remedy comes once, after the tables have had their turn.
        needs_remedy = (
            remedy is not None and last.acceptance < NEEDS_REMEDY and done == (len(proposal.tables) > 1)
        )
        # One term's table is as good as the expansion; only other terms make it approximate.
        can_gain = needs_remedy or (len(proposal.tables) > 1 and best.efficiency < GOOD)
        has_stalled = best is last and gain < 1.08 and last.acceptance > NEEDS_REMEDY
        if not can_gain or has_stalled or done == REFITS:
            break
        attempts.append(Attempt(INDEPENDENT, last.acceptance, outcome="the proposal was refitted"))
        weights = np.minimum(last.weights, len(log_weights) ** -0.5)  # truncated as in Ionides (2008)
        weights /= weights.sum()
        proposal = remedy(proposal, pool, weights) if remedy and needs_remedy else best.chains.proposal
        proposal = proposal.corrected(pool, weights)
    assert best is not None
    return best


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
