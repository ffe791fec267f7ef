"""Refit a block's proposal to a first pool of weighted draws, then sample until it has converged."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.chains import BlockChains
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import EXACT, INDEPENDENT, MixesPoorly, Monitor, Sampled, advance
from bhsplines.samplers.settings import Sampling

TRIAL = 512  # proposals of all chains, or twice as many once a refit is needed
GOOD = 0.5  # an importance ESS per proposal at which a refit costs more than it saves
POOR = 0.02  # and one at which moves with gradients are quicker
REFITS = 3
STAYING = 0.12  # the chance that a draw repeats the last, which gives an ESS of 3/4 of the draws
MOST_TRIES = 32

Expand = Callable[[np.ndarray, np.ndarray], Proposal]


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
    size = len(proposal.linear_root) + sum(space.term.size for space in proposal.columns.spaces)
    best, best_share, last, rate = None, -1.0, 0.0, 1.0
    for refit, own in enumerate(seed.spawn(REFITS + 1)):
        chains = BlockChains(proposal, likelihood, settings.chains, own, backend)
        pool, log_weights = chains.trial(max(TRIAL * min(refit + 1, 2) // settings.chains, 16))
        weights = (
            softmax(log_weights) if np.isfinite(log_weights.max()) else np.full(len(log_weights), np.nan)
        )
        if (share := np.nan_to_num(1 / (weights @ weights) / len(weights))) > best_share:
            best, best_share, rate = chains, share, _acceptance(weights)
        if not 0 < share < GOOD or refit == REFITS or (refit > 1 and share < 1.1 * last):
            break
        attempts.append(Attempt(INDEPENDENT, _acceptance(weights), outcome="the proposal was refitted"))
        last = share
        # Flattened, so that a few heavy weights do not decide it.
        weights = np.minimum(weights, len(weights) ** -0.5)
        weights /= weights.sum()
        proposal = (
            expand(pool.theta, weights) if expand and not refit else proposal.corrected(pool.draw, weights)
        )
    assert best is not None
    if expand and best_share < POOR:
        attempts.append(Attempt(INDEPENDENT, rate, outcome="too few proposals were accepted"))
        raise MixesPoorly
    # Uneven weights hold a chain for longer than the acceptance rate alone would say.
    moving = np.clip(min(rate, best_share), 1e-3, 1 - STAYING)
    best.tries = min(math.ceil(math.log(STAYING) / math.log1p(-moving) - 1e-9), MOST_TRIES)
    with settings.progress_bar() as bar:
        run = functools.partial(advance, best, bar=bar, stage="sampling")
        attempt = Attempt(EXACT if likelihood is None else INDEPENDENT, rate, proposals_per_draw=best.tries)
        sampled = Sampled(run, monitor, settings, attempt, attempts, backend)
        return sampled.until_converged(size, POOR if expand else 0.0, first)


def _acceptance(weights: np.ndarray) -> float:
    """The rate that independent proposals with these weights would have: the mean of min(w, w') over w."""
    return float(np.nan_to_num(np.sort(weights) @ (2 * np.arange(len(weights))[::-1] + 1) / len(weights)))
