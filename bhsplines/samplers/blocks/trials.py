"""Try a block's proposal on a first pool, and refit it to those weighted draws."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bhsplines.runtime.arrays import normalised
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.chains import BlockChains
from bhsplines.samplers.blocks.proposal import Pool, Proposal
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import INDEPENDENT

TRIAL = 256  # proposals of all chains; twice as many for several terms, and again once a refit is needed
GOOD = 0.5  # an importance ESS per proposal at which a refit costs more than it saves
NEEDS_REMEDY = 0.3  # an acceptance rate at which more than the tables is worth changing
LOW_RATE = 0.1  # of forgetting, below which long stays decide the ESS
REFITS = 3  # together they cost about as much as a run

Remedy = Callable[[Proposal, Pool, np.ndarray], Proposal]


class Trial(NamedTuple):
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
        """`moving` for the work that it takes. At a low rate the weights' tails slow a chain further."""
        return max(self.moving * min(self.moving / LOW_RATE, 1.0), 1e-18) / self.chains.work


def best_trial(
    proposal: Proposal,
    likelihood: Any,
    count: int,
    seed: np.random.SeedSequence,
    backend: Backend,
    remedy: Remedy | None,
    attempts: list[Attempt],
) -> Trial:
    """The best of a few proposals, each fitted to the last one's weighted draws, with its chains warm."""
    best, several = None, len(proposal.tables) > 1
    for done, own in enumerate(seed.spawn(REFITS + 1)):
        chains = BlockChains(proposal, likelihood, count, own, backend)
        pool, log_weights = chains.trial(max(TRIAL * (1 + several) * min(done + 1, 2) // count, 16))
        last = Trial(chains, pool, normalised(log_weights))
        gain = np.inf if best is None else last.speed / best.speed
        # Acceptance rates are noisy, and each refit has learnt from more draws, so the last is preferred.
        best = last if best is None or gain > 0.75 else best
        # The costlier remedy is applied once, and with several terms only after one refit of the tables.
        needs_remedy = remedy is not None and last.acceptance < NEEDS_REMEDY and done == int(several)
        # One term's table is as good as the expansion; only other terms make it approximate.
        can_gain = needs_remedy or (several and best.efficiency < GOOD)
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
