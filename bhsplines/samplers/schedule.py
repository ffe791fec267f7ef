"""Run chains until they have converged, or to a stated limit."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from bhsplines.errors import ConvergenceWarning, warn
from bhsplines.runtime.backend import Backend
from bhsplines.samplers import Chains, Sweep, Tuning, diagnose
from bhsplines.samplers.chains import join
from bhsplines.samplers.convergence import Convergence
from bhsplines.samplers.independent import Independent, PooledTarget
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.sweep import Target, choose_tuning

WARM_UP = 60
LONG_WARM_UP = 400
TRIAL = 64  # draws that measure the acceptance rate of independent proposals
INDEPENDENT_RATE = 0.3
MORE_TRIES = 4  # times as many proposals for each draw, if a chain stuck
POOR_ESS_PER_DRAW = (0.25, 0.1)  # for independent proposals, and for tuned moves
CAREFUL = Tuning(target_acceptance=0.92, turn=1.8)

Monitor = Callable[[Any], Mapping[str, np.ndarray]]
Run = Callable[[int], Any]


class MixesPoorly(Exception):
    """Another kernel would converge sooner."""


def sample_until_converged(
    run: Run,
    monitor: Monitor,
    settings: Sampling,
    parameters: int,
    poor: float = 0.0,
    backend: Backend | None = None,
) -> tuple[Any, Convergence]:
    """Collect `run(draws)` until every monitored quantity has converged, or the draws run out.

    Raises `MixesPoorly` if they have not converged and the smallest ESS per draw is under `poor`.
    """
    done, limit = settings.draw_range(parameters)
    kept, diagnose_fn = run(done), functools.partial(_diagnose, backend, True)
    while True:
        convergence = Convergence.of(monitor(kept), settings.target_ess, diagnose_fn)
        ess = np.nan_to_num(convergence.ess.min(), nan=1.0)
        if not convergence.converged and ess < poor * done * settings.chains:
            raise MixesPoorly
        if convergence.converged or done >= limit:
            return kept, convergence
        more = min(math.ceil(done * np.clip(1.2 * settings.target_ess / ess - 1, 0.5, 3.0)), limit - done)
        kept, done, diagnose_fn = (
            join([kept, run(more)]),
            done + more,
            functools.partial(_diagnose, backend, False),
        )


def _diagnose(backend: Backend | None, is_first: bool, draws: np.ndarray) -> Any:
    if backend and backend.in_lockstep and is_first:  # a batch's first draws all have one shape
        return backend.call(diagnose, draws)
    return diagnose(draws, min(backend.threads, 4) if backend and not backend.in_lockstep else 1)


def advance(chains: Chains, iterations: int, bar: tqdm, stage: str, part: int | None = None) -> Any:
    """`chains.run`, shown on the progress bar."""
    bar.total += iterations
    bar.set_description(stage, refresh=False)
    return chains.run(iterations, bar.update, part)


def warm_up(chains: Chains, iterations: int, bar: tqdm, part: int | None = None) -> Any:
    """Run the warm-up, and return what is kept of it after the first quarter, in which the chains settle."""
    return jax.tree.map(lambda a: a[:, iterations // 4 :], advance(chains, iterations, bar, "warm-up", part))


def sample_whitened(
    target: PooledTarget,
    monitor: Monitor,
    settings: Sampling,
    backend: Backend,
    sturdier: Callable[[Any], PooledTarget] = lambda target: target,
) -> tuple[Any, Convergence]:
    """Sample with the quickest kernel that mixes; the draws of one that does not are dropped.

    First come independent proposals, then jumps with tuned moves. Then both are tried on
    `sturdier(target)`, the moves with smaller steps.
    """
    seeds = np.random.SeedSequence(settings.seed).spawn(4)

    def finish(chains: Chains, poor: float) -> tuple[Any, Convergence]:
        run = functools.partial(advance, chains, bar=bar, stage="sampling", part=0)
        return sample_until_converged(run, monitor, settings, target.size, poor, backend)

    def independent(
        target: PooledTarget, seed: np.random.SeedSequence, poor: float
    ) -> tuple[Any, Convergence]:
        chains = Chains(Independent(target, 1), settings.chains, seed, backend)
        if (rate := float(warm_up(chains, TRIAL, bar, 1).mean())) < INDEPENDENT_RATE:
            raise MixesPoorly
        tries = math.ceil(1.5 / rate)
        with contextlib.suppress(MixesPoorly):
            chains.kernel = Independent(target, tries)
            return finish(chains, poor)
        chains.kernel = Independent(target, MORE_TRIES * tries)  # cheaper than compiling another kernel
        return finish(chains, poor)

    def tuned(target: Target, tuning: Tuning, length: int, seed: np.random.SeedSequence) -> Chains:
        chains = Chains(Sweep(target, tuning), settings.chains, seed, backend)
        rates = warm_up(chains, length, bar, 1)
        terms = 0 if target.proposal is None else len(target.proposal.width)
        chains.kernel = Sweep(target, choose_tuning(tuning, chains.states, rates, terms))
        return chains

    with settings.progress_bar() as bar:
        with contextlib.suppress(MixesPoorly):
            return independent(target, seeds[0], POOR_ESS_PER_DRAW[0])
        with contextlib.suppress(MixesPoorly):
            return finish(tuned(target, Tuning(), WARM_UP, seeds[1]), POOR_ESS_PER_DRAW[1])
        target = sturdier(target)
        with contextlib.suppress(MixesPoorly):
            return independent(target, seeds[3], POOR_ESS_PER_DRAW[1])
        return finish(tuned(target, CAREFUL, LONG_WARM_UP, seeds[2]), 0.0)


def warn_unless_converged(convergence: Convergence, settings: Sampling) -> None:
    """Issue a `ConvergenceWarning` that says what to try."""
    if not convergence.converged:
        advice = (
            "Raise `draws`, or leave it out."
            if settings.draws
            else "Simplify the model, or set more `draws`."
        )
        warn(f"{convergence} {advice}", ConvergenceWarning)
