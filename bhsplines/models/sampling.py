"""Run chains until they have converged, or to a stated limit."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from bhsplines import checks
from bhsplines.errors import ConvergenceWarning, InputError, warn
from bhsplines.results.convergence import Convergence
from bhsplines.samplers import Backend, Chains, Sweep, Tuning, diagnose
from bhsplines.samplers.chains import join
from bhsplines.samplers.sweep import Target, choose_tuning

MAX_CHAINS = 4096
MAX_VALUES = 250_000_000  # chains x draws x parameters: 2 GB of draws
DRAWS_PER_ESS = 100  # with draws=None, sampling stops at this many draws for each one of target_ess
MIN_DRAWS = 200  # per chain; fewer make R-hat too noisy to pass
WARM_UP = 60
LONG_WARM_UP = 400
POOR_ESS_PER_DRAW = 0.1
CAREFUL = Tuning(target_acceptance=0.92, turn=1.8)

Monitor = Callable[[Any], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Sampling:
    """The sampling arguments that every model takes."""

    chains: int = 4
    draws: int | None = None
    target_ess: float = 1000
    seed: int = 0
    progress: bool | str = "auto"

    def __post_init__(self) -> None:
        checks.integer("chains", self.chains, most=MAX_CHAINS)
        if self.draws is not None:
            checks.integer("draws", self.draws, least=4)
        checks.number("target_ess", self.target_ess, 0)
        checks.integer("seed", self.seed, least=0)
        checks.one_of("progress", self.progress, ("auto", True, False))

    def draw_range(self, parameters: int) -> tuple[int, int]:
        """The first and the largest number of draws per chain, for draws of this size."""
        first = self.draws or max(MIN_DRAWS, math.ceil(2.5 * self.target_ess / self.chains))
        room = MAX_VALUES // (self.chains * parameters)
        if first > room:
            raise InputError(
                f"{self.chains:,} chains of {first:,} draws of {parameters:,} parameters are more than the "
                f"limit of {MAX_VALUES:,} values. Lower `chains` or "
                f"`{'draws' if self.draws else 'target_ess'}`."
            )
        most = max(10 * first, math.ceil(DRAWS_PER_ESS * self.target_ess / self.chains))
        return first, self.draws or min(most, room)

    def progress_bar(self, unit: str = "draw", total: int | None = 0) -> tqdm:
        """With "auto", a bar that appears on terminals and in notebooks after a while."""
        if self.progress == "auto":
            return tqdm(
                total=total,
                unit=unit,
                leave=False,
                disable=False if "ipykernel" in sys.modules else None,
                delay=5,
            )
        return tqdm(total=total, unit=unit, disable=not self.progress)


def sample_until_converged(
    run: Callable[[int], Any],
    monitor: Monitor,
    settings: Sampling,
    parameters: int,
    retune: Callable[[], Callable[[int], Any] | None] | None = None,
    backend: Backend | None = None,
) -> tuple[Any, Convergence]:
    """Collect `run(draws)` until every monitored quantity has converged, or the draws run out.

    The first time that they mix poorly, they are dropped and `retune` is called, which may return a
    new `run`.
    """
    first, limit = settings.draw_range(parameters)
    kept, done = run(first), first
    # A batch's first draws all have one shape, so the device can diagnose them together.
    diagnose_fn = functools.partial(backend.call, diagnose) if backend and backend.in_lockstep else diagnose
    while True:
        convergence = Convergence.of(monitor(kept), settings.target_ess, diagnose_fn)
        ess = np.nan_to_num(convergence.ess.min(), nan=1.0)
        if retune and not convergence.converged and ess < POOR_ESS_PER_DRAW * done * settings.chains:
            run, retune, done = retune() or run, None, first
            kept = run(done)
        elif convergence.converged or done >= limit:
            return kept, convergence
        else:
            more = min(math.ceil(done * np.clip(1.2 * settings.target_ess / ess - 1, 0.5, 3.0)), limit - done)
            kept, done = join([kept, run(more)]), done + more
        diagnose_fn = diagnose


def advance(chains: Chains, iterations: int, bar: tqdm, stage: str, part: int | None = None) -> Any:
    """`chains.run`, shown on the progress bar."""
    bar.total += iterations
    bar.set_description(stage, refresh=False)
    return chains.run(iterations, bar.update, part)


def warm_up(chains: Chains, iterations: int, bar: tqdm, part: int | None = None) -> Any:
    """Run the warm-up, and return what is kept of it after the first quarter, in which the chains settle."""
    return jax.tree.map(lambda a: a[:, iterations // 4 :], advance(chains, iterations, bar, "warm-up", part))


def sample_whitened(
    target: Target,
    monitor: Monitor,
    settings: Sampling,
    backend: Backend,
    sturdier: Callable[[Any], Target] = lambda target: target,
) -> tuple[Any, Convergence]:
    """Warm up, choose the mix of moves, and sample.

    A posterior that mixes poorly gets a second try with smaller steps, on `sturdier(target)`.
    """
    terms, seeds = (
        0 if target.proposal is None else len(target.proposal.width),
        np.random.SeedSequence(settings.seed),
    )

    def warmed_up(target: Target, tuning: Tuning, length: int) -> Callable[[int], Any]:
        chains = Chains(Sweep(target, tuning), settings.chains, seeds.spawn(1)[0], backend)
        rates = warm_up(chains, length, bar, 1)
        chains.kernel = Sweep(target, choose_tuning(tuning, chains.states, rates, terms))
        return lambda draws: advance(chains, draws, bar, "sampling", 0)

    with settings.progress_bar() as bar:
        run = warmed_up(target, Tuning(), WARM_UP)
        return sample_until_converged(
            run,
            monitor,
            settings,
            target.size,
            lambda: warmed_up(sturdier(target), CAREFUL, LONG_WARM_UP),
            backend,
        )


def warn_unless_converged(convergence: Convergence, settings: Sampling) -> None:
    """Issue a `ConvergenceWarning` that says what to try."""
    if not convergence.converged:
        advice = (
            "Raise `draws`, or leave it out."
            if settings.draws
            else "Simplify the model, or set more `draws`."
        )
        warn(f"{convergence} {advice}", ConvergenceWarning)
