"""Sample a block until it has converged, or until another kernel should take over."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.chains import BlockChains
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.blocks.trials import Remedy, best_trial
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import EXACT, INDEPENDENT, TOLERANCE, MixesPoorly, Monitor, Sampled, advance
from bhsplines.samplers.settings import Sampling

POOR = 0.01  # a rate of forgetting, or an ESS per draw, at which moves with gradients are quicker
PATIENCE = 8  # times the first draws; one long stay of a chain is sooner outweighed than started anew
STAYING = 0.2  # the most chance that a draw repeats the last, at which the ESS is 2/3 of the draws
MORE_DRAWS = 1.2  # at first, where repeats come near that; one factor, so that a batch has few shapes
MOST_TRIES = 32  # proposals for each draw; past that, more draws do the same


class Poor(NamedTuple):
    """Under what rates another kernel would converge sooner."""

    moving: float  # at which a chain forgets its state, in the trial
    ess_per_draw: float = 0.0


NEVER_POOR = Poor(0.0)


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
    most_proposals: float = math.inf,
) -> Sampled:
    """Sample a block, and add what was tried to `attempts`.

    `remedy` makes a better but costlier proposal, from weighted draws. If the jumps are `poor`, or cannot
    converge within the limit on the draws, `MixesPoorly` is raised for another kernel to take over.
    """
    least, limit = settings.draw_range(proposal.size)
    if backend.precision == "float32" and likelihood is not None:
        backend = _in_float32_if_precise(proposal, likelihood, backend, attempts)
    if likelihood is None:
        chains, kernel = BlockChains(proposal, None, settings.chains, seed, backend), EXACT
    else:
        best = best_trial(proposal, likelihood, settings.chains, seed, backend, remedy, attempts)
        if best.moving < poor.moving:
            attempts.append(Attempt(INDEPENDENT, best.acceptance, outcome="too few proposals were accepted"))
            raise MixesPoorly
        chains, kernel = best.chains, INDEPENDENT
        chains.tries = tries_for(best.moving)
        if not (first or settings.draws) and (1 - best.moving) ** chains.tries > STAYING / 2:
            first = min(math.ceil(MORE_DRAWS * least), limit)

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
        gives_up = is_poor if poor.moving and not settings.draws else None
        return sampled.until_converged(
            proposal.size, gives_up, first, most_proposals / (settings.chains * chains.tries)
        )


def tries_for(moving: float) -> int:
    """The proposals that a draw takes, where a chain forgets its state at this rate."""
    staying = 1 - min(max(moving, 1e-3), 1 - STAYING)
    return min(math.ceil(math.log(STAYING) / math.log(staying) - 1e-9), MOST_TRIES)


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
