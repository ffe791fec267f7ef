"""Independent reversible jumps for a block: the host proposes, and two small programs weigh and choose."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.likelihoods.blocks import PART, BlockLikelihood
from bhsplines.runtime.arrays import Array, largest
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.threads import in_threads
from bhsplines.samplers.blocks.proposal import Pool, Proposal
from bhsplines.samplers.chains import join
from bhsplines.samplers.independent import Stats, walk
from bhsplines.samplers.schedule import MixesPoorly
from bhsplines.samplers.whitened import Draw

POOL = 1024  # the most proposals in one compiled call
WAVE = 8192  # proposals that are held in memory until the chains have been through them
CALL_WORK = 1e9  # multiply-adds that one call should not pass, so that cores share the work evenly
THREAD_WORK = 25_000  # of a proposal; with less, threads mostly wait for Python's lock
NEVER = -1e30  # the log-weight of a proposal that cannot be evaluated, and of a chain with no state yet


def _weigh(density: Callable, steps: Array, parts: Array) -> Array:
    """The log-likelihoods of the first `parts` of `steps` (part, PART, size)."""
    blank = jnp.zeros(steps.shape[:2], steps.dtype)
    return jax.lax.fori_loop(0, largest(parts), lambda i, a: a.at[i].set(density(steps[i].T)), blank)


class BlockChains:
    """Several chains on one block. A `likelihood` of None says that the proposal is the posterior itself."""

    def __init__(
        self,
        proposal: Proposal,
        likelihood: BlockLikelihood | None,
        count: int,
        seed: np.random.SeedSequence,
        backend: Backend,
    ) -> None:
        self.proposal, self.backend, self._seed = proposal, backend, seed
        self.likelihood = likelihood and likelihood._replace(density=backend.put(likelihood.density))
        self.work = proposal.work + (likelihood.work if likelihood else 0)
        self.tries = 1  # proposals for each draw
        self._states: Pool | None = None  # one for each chain
        self._log_weights = np.full(count, NEVER)

    def trial(self, count: int) -> tuple[Pool, np.ndarray]:
        """Move each chain through `count` proposals. Returns them all, with their log-weights."""
        pool, log_weights = self._propose(len(self._log_weights) * count)
        self._go_through(pool, log_weights, count)
        return pool, log_weights

    def run(self, draws: int, report: Callable[[int], Any] = lambda done: None) -> tuple[Draw, Stats]:
        """Advance every chain. Returns (chain, draw, ...) arrays."""
        chains, waves = len(self._log_weights), []
        most = max(WAVE // (chains * self.tries), 1)
        for count in _even_parts(draws, math.ceil(draws / most)):
            waves.append(self._go_through(*self._propose(chains * count * self.tries), self.tries))
            report(count)
        kept, stats = join(waves)
        draw = self.proposal.draws(jax.tree.map(lambda a: a.reshape(chains * draws, a.shape[2]), kept))
        return jax.tree.map(lambda a: a.reshape(chains, draws, a.shape[1]), draw), stats

    def _propose(self, count: int) -> tuple[Pool, np.ndarray]:
        """New proposals and their log-weights. How they are split up does not depend on the cores."""
        ways = 2 if self.work > THREAD_WORK else 1
        calls = ways * math.ceil(count / ways / np.clip(CALL_WORK / self.work, PART, POOL))
        sizes = _even_parts(count, min(calls, count))
        seeds = self._seed.spawn(len(sizes))

        def one(call: int) -> tuple[Pool, np.ndarray]:
            with np.errstate(all="ignore"):  # a proposal that overflows gets no weight, and is rejected
                pool, theta, ratio = self.proposal.propose(np.random.default_rng(seeds[call]), sizes[call])
                return pool, ratio + self._log_likelihoods(theta) if self.likelihood else 0 * ratio

        threads = self.backend.threads if ways > 1 else 1
        pool, log_weights = jax.tree.map(
            lambda *a: np.concatenate(a), *in_threads(one, range(len(sizes)), threads)
        )
        if len(log_weights) >= PART and not np.isfinite(log_weights).any():  # or they would all look even
            raise MixesPoorly
        return pool, np.where(np.isfinite(log_weights), np.maximum(log_weights, NEVER), NEVER)

    def _log_likelihoods(self, theta: np.ndarray) -> np.ndarray:
        assert self.likelihood is not None
        steps = self.likelihood.steps(theta, POOL).reshape(POOL // PART, PART, -1)
        values = self.backend.call(
            _weigh, self.likelihood.density, steps, -(-len(theta) // PART), is_brief=True
        )
        return np.asarray(values).ravel()[: len(theta)]

    def _go_through(self, pool: Pool, log_weights: np.ndarray, tries: int) -> tuple[Pool, Stats]:
        """Give each chain its share of the proposals. Returns its state after every `tries` of them."""
        chains = len(self._log_weights)
        offered = np.column_stack([self._log_weights, log_weights.reshape(chains, -1)])
        own = np.broadcast_to(np.arange(offered.shape[1]), offered.shape)
        index = self._choose(offered) if self.likelihood else own
        due, chain = index[:, tries::tries], np.arange(chains)[:, None]
        rows = chain * (offered.shape[1] - 1) + np.maximum(due - 1, 0)
        kept = jax.tree.map(lambda a: a[rows], pool)
        if self._states is not None and (stayed := np.nonzero(due == 0))[0].size:
            for new, old in zip(jax.tree.leaves(kept), jax.tree.leaves(self._states), strict=True):
                new[stayed] = old[stayed[0]]
        self._states = jax.tree.map(lambda a: a[:, -1].copy(), kept)
        self._log_weights = offered[chain[:, 0], due[:, -1]]
        by_draw = chains, -1, tries
        return kept, Stats.of((index == own)[:, 1:].reshape(by_draw), log_weights.reshape(by_draw))

    def _choose(self, offered: np.ndarray) -> np.ndarray:
        """Where each chain is after each of its offers (chain, offer), of which the first is its state.

        The chains stand end to end in one walk, in which each one's own state is always accepted.
        """
        thresholds = -np.random.default_rng(self._seed.spawn(1)[0]).standard_exponential(offered.shape)
        thresholds[:, 0] = -np.inf
        # Only differences count, and about the usual weight they keep their digits in any precision.
        usual = np.median(offered[offered > NEVER]) if offered.max() > NEVER else 0.0
        flat = np.full((2, -(-offered.size // WAVE) * WAVE), NEVER)
        flat[0, : offered.size] = (offered - usual).ravel()
        flat[1, : offered.size] = thresholds.ravel()
        index = np.zeros(flat.shape[1], int)
        for start in range(0, offered.size, WAVE):
            current, part = index[start - 1], flat[:, start : start + WAVE]
            found = np.asarray(self.backend.call(walk, flat[0, current], *part, is_brief=True))
            index[start : start + WAVE] = np.where(found > 0, start + found - 1, current)
        return index[: offered.size].reshape(offered.shape) % offered.shape[1]


def _even_parts(total: int, count: int) -> list[int]:
    return [(total + i) // count for i in range(count)]
