"""Independent reversible jumps for a block: the host proposes, and one small program weighs and chooses."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.runtime.arrays import Array, largest
from bhsplines.runtime.backend import Backend, to_numpy
from bhsplines.runtime.threads import in_threads
from bhsplines.samplers.blocks.proposal import Pool, Proposal
from bhsplines.samplers.chains import join
from bhsplines.samplers.independent import Stats, walk
from bhsplines.samplers.whitened import Draw, probe_points

POOL = 1024  # the most proposals in one compiled call
PART = 64  # of them, weighed side by side


class _State(NamedTuple):
    draw: Any  # with a leading axis of one; None before the first proposal
    log_weight: float


def _weigh_and_walk(
    likelihood: Callable, theta: Array, log_ratio: Array, thresholds: Array, current: Array, parts: Array
) -> tuple[Array, Array]:
    """The proposals' log-weights, and where the chain is after each. `theta` is (part, size, PART)."""
    blank = jnp.zeros((len(theta), PART), theta.dtype)
    values = jax.lax.fori_loop(0, largest(parts), lambda i, a: a.at[i].set(likelihood(theta[i])), blank)
    log_weights = values.ravel() + log_ratio
    return log_weights, walk(current, log_weights, thresholds)


class BlockChains:
    """Several chains on one block. A `likelihood` of None says that the proposal is the posterior itself."""

    def __init__(
        self, proposal: Proposal, likelihood: Any, count: int, seed: np.random.SeedSequence, backend: Backend
    ) -> None:
        self.proposal, self.likelihood, self.backend = proposal, backend.put(likelihood), backend
        self.tries = 1  # proposals for each draw
        self._rngs = [np.random.default_rng(own) for own in seed.spawn(count)]
        self._states = [_State(None, -np.inf)] * count
        self._probes = []
        for space in proposal.columns.spaces:
            index, values = space.common.design(probe_points(len(space.common.shape)).T)
            self._probes.append(np.zeros((len(index), space.common.size)))
            np.put_along_axis(self._probes[-1], index, values, axis=1)

    def trial(self, count: int) -> tuple[Pool, np.ndarray]:
        """Move each chain through `count` proposals. Returns them all, with their log-weights."""
        found = self._each_chain(lambda chain: self._advance(chain, count, np.array([count - 1]))[2:])
        pools, log_weights = zip(*found, strict=True)
        draw = jax.tree.map(lambda *parts: np.concatenate(parts), *(pool.draw for pool in pools))
        theta = np.hstack([pool.theta for pool in pools])
        return Pool(draw, theta, np.concatenate([pool.log_ratio for pool in pools])), np.concatenate(
            log_weights
        )

    def run(self, draws: int, report: Callable[[int], Any] = lambda done: None) -> tuple[Draw, Stats]:
        """Advance every chain. Returns (chain, draw, ...) arrays."""
        blocks, most = [], POOL // self.tries
        for count in np.diff(np.linspace(0, draws, math.ceil(draws / most) + 1).round().astype(int)).tolist():
            due = np.arange(1, count + 1) * self.tries - 1
            found = self._each_chain(lambda chain, due=due: self._advance(chain, due[-1] + 1, due)[:2])  # type: ignore[misc]
            blocks.append(jax.tree.map(lambda *parts: np.stack(parts), *found))
            report(count)
        return join(blocks)

    def _each_chain(self, fn: Callable[[int], Any]) -> list:
        return in_threads(fn, range(len(self._rngs)), 1 if self.backend.in_lockstep else self.backend.threads)

    def _advance(self, chain: int, count: int, due: np.ndarray) -> tuple[Draw, Stats, Pool, np.ndarray]:
        """Go through `count` proposals, and keep the state after those that are `due`."""
        rng, state = self._rngs[chain], self._states[chain]
        pool = self.proposal.draw(rng, count)
        log_weights, index = self._choose(pool, -rng.standard_exponential(POOL), state.log_weight)
        chosen = np.maximum(index[due] - 1, 0)
        theta = pool.theta[:, chosen]
        probes = [
            (matrix @ theta[own]).T
            for matrix, own in zip(self._probes, self.proposal.columns.spans, strict=True)
        ]
        draw = jax.tree.map(lambda a: a[chosen], pool.draw)._replace(probes=tuple(probes))
        if state.draw is not None:
            for new, old in zip(jax.tree.leaves(draw), jax.tree.leaves(state.draw), strict=True):
                new[index[due] == 0] = old
        held = np.append(state.log_weight, log_weights)[index[due]]
        self._states[chain] = _State(jax.tree.map(lambda a: a[-1:], draw), held[-1])
        by_draw = (len(due), -1)
        stats = Stats.of((index == np.arange(1, count + 1)).reshape(by_draw), log_weights.reshape(by_draw))
        return draw, stats, pool, log_weights

    def _choose(self, pool: Pool, thresholds: np.ndarray, current: float) -> tuple[np.ndarray, np.ndarray]:
        size, count = pool.theta.shape
        if self.likelihood is None:
            return np.zeros(count), np.arange(1, count + 1)
        theta, log_ratio = np.zeros((POOL // PART, self.likelihood.size, PART)), np.full(POOL, -np.inf)
        for part, start in zip(theta, range(0, count, PART), strict=False):
            part[:size, : count - start] = pool.theta[:, start : start + PART]
        log_ratio[:count] = pool.log_ratio
        arguments = self.likelihood, theta, log_ratio, thresholds, np.float64(current), -(-count // PART)
        log_weights, index = to_numpy(self.backend.call(_weigh_and_walk, *arguments))
        return np.nan_to_num(log_weights[:count], nan=-np.inf, neginf=-np.inf), index[:count]
