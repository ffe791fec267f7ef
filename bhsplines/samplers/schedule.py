"""Run chains until they have converged or reach a stated limit, with the quickest kernel that mixes."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from bhsplines.errors import ConvergenceWarning, warn
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.chains import Chains, join
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.diagnostics import diagnose_with_tails
from bhsplines.samplers.independent import Independent, PooledTarget, Stats
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.sweep import Sweep, Target, Tuning, choose_tuning

INDEPENDENT, TUNED, EXACT = "independent jumps", "jumps and moves", "exact draws"
WARM_UP = 60  # iterations; the frames have done all the tuning but the step size
LONG_WARM_UP = 400  # for the last kernel, which runs only where the frames are poor
TRIAL = 64  # draws that measure the acceptance rate of independent proposals
INDEPENDENT_RATE = 0.3  # an acceptance rate at which a draw takes five proposals, the cost of a sweep
MORE_TRIES = 4  # times as many proposals for each draw, if a chain stuck
POOR_ESS_PER_DRAW = (0.25, 0.1)  # for independent proposals, and for tuned moves
TOLERANCE = 0.05  # on the range, over draws, of the error that a shortcut makes in the log-likelihood
CAREFUL = Tuning(target_acceptance=0.92, turn=1.8)  # shorter steps and longer paths, for funnels

Monitor = Callable[[Any], Mapping[str, np.ndarray]]
IsPoor = Callable[[float, int], bool]  # from the smallest ESS, and the draws per chain
Run = Callable[[int], tuple[Any, Any]]  # to draws and their statistics, which are None for exact draws


class MixesPoorly(Exception):
    """Another kernel would converge sooner."""


@dataclass(eq=False)
class Sampled:
    """The draws of one kernel so far, which can go on."""

    run: Run
    monitor: Monitor
    settings: Sampling
    attempt: Attempt
    attempts: list[Attempt]  # the earlier ones
    backend: Backend | None = None
    count: int = 0  # per chain
    draws: Any = None
    stats: Any = None
    convergence: Convergence = dataclasses.field(init=False)

    def extend(self, count: int) -> None:
        """Take this many more draws in each chain, and diagnose them all."""
        self._draw(count)
        self._diagnose()

    def until_converged(
        self, parameters: int, is_poor: IsPoor | None = None, first: int | None = None, most: float = math.inf
    ) -> "Sampled":
        """Go on until every monitored quantity has converged, or the draws run out or reach `most`.

        If they have not converged and the run `is_poor`, this attempt joins the earlier ones and
        `MixesPoorly` is raised.
        """
        least, limit = self.settings.draw_range(parameters)
        limit = int(min(limit, most))

        def gives_up(found: Convergence) -> bool:
            ess = self.settings.target_ess / found.shortfall
            return not found.converged and is_poor is not None and is_poor(ess, self.count)

        self.extend(first or least)
        while not (found := self.convergence).converged:
            if gives_up(found):
                self.attempts[:] = found.dropped("it mixed poorly")
                raise MixesPoorly
            if self.count >= limit:
                break
            laggards = found.laggards  # until these pass, the others need no new diagnosis
            while not found.converged and self.count < limit and not gives_up(found):
                # One long stay of a chain is what usually falls short, and against that the ESS grows as
                # the square of the draws.
                growth = np.clip(math.sqrt(1.3 * found.shortfall) - 1, 0.25, 2.0)
                self._draw(min(math.ceil(self.count * growth), limit - self.count))
                found = self._found(laggards)
            self._diagnose()
        return self

    def keep_up_with(self, other: "Sampled") -> None:
        """Take as many draws as another block needed."""
        if other.count > self.count:
            self.extend(other.count - self.count)

    def follow(self, earlier: Sequence[Attempt]) -> None:
        """Put these attempts before its own."""
        self.attempts[:0] = earlier
        self.convergence = dataclasses.replace(
            self.convergence, attempts=(*earlier, *self.convergence.attempts)
        )

    def _draw(self, count: int) -> None:
        new = self.run(count)
        self.draws, self.stats = join([(self.draws, self.stats), new]) if self.count else new
        self.count += count

    def _found(self, names: Sequence[str] | None = None) -> Convergence:
        """The diagnostics of all the monitored quantities, or of those named."""
        quantities, backend = self.monitor(self.draws), self.backend
        diagnose = functools.partial(diagnose_with_tails, threads=min(backend.threads, 4) if backend else 1)
        chosen = quantities if names is None else {name: quantities[name] for name in names}
        found = Convergence.of(chosen, self.settings.target_ess, diagnose)
        return dataclasses.replace(
            found, weight_ess=self.stats.weight_ess() if isinstance(self.stats, Stats) else None
        )

    def _diagnose(self) -> None:
        shape = self.settings.chains, self.count
        stats = {"acceptance_rate": np.ones(shape)} if self.stats is None else self.stats.named()
        attempt = self.attempt._replace(acceptance=float(stats["acceptance_rate"].mean()), draws=self.count)
        self.convergence = dataclasses.replace(self._found(), attempts=(*self.attempts, attempt), stats=stats)


def advance(chains: Any, iterations: int, bar: tqdm, stage: str, **options: Any) -> Any:
    """`chains.run`, shown on the progress bar."""
    bar.set_description(stage, refresh=False)
    return chains.run(iterations, bar.update, **options)


def warm_up(chains: Chains, iterations: int, bar: tqdm, part: int | None = None) -> Any:
    """Run the warm-up, and return what is kept of it after the first quarter, in which the chains settle."""
    kept = advance(chains, iterations, bar, "warm-up", part=part)
    return jax.tree.map(lambda a: a[:, iterations // 4 :], kept)


def sample_whitened(
    target: PooledTarget,
    monitor: Monitor,
    settings: Sampling,
    backend: Backend,
    sturdier: Callable[[Any], PooledTarget] = lambda target: target,
) -> Sampled:
    """Sample with the quickest kernel that mixes; the draws of one that does not are dropped.

    First come independent proposals, then jumps with tuned moves. Then both are tried on
    `sturdier(target)`, the moves with smaller steps.
    """
    seeds, attempts = np.random.SeedSequence(settings.seed).spawn(4), list[Attempt]()

    def finish(chains: Chains, poor: float, kernel: str, tries: int = 1) -> Sampled:
        run = functools.partial(advance, chains, bar=bar, stage="sampling")
        attempt = Attempt(kernel + wider, np.nan, proposals_per_draw=tries)
        sampled = Sampled(run, monitor, settings, attempt, attempts, backend)
        return sampled.until_converged(target.size, lambda ess, count: ess < poor * count * settings.chains)

    def independent(target: PooledTarget, seed: np.random.SeedSequence, poor: float) -> Sampled:
        chains = Chains(Independent(target, 1), settings.chains, seed, backend)
        if (rate := float(warm_up(chains, TRIAL, bar, 1).acceptance_rate.mean())) < INDEPENDENT_RATE:
            attempts.append(Attempt(INDEPENDENT + wider, rate, outcome="too few proposals were accepted"))
            raise MixesPoorly
        tries = math.ceil(1.5 / rate)
        with contextlib.suppress(MixesPoorly):
            chains.kernel = Independent(target, tries)
            return finish(chains, poor, INDEPENDENT, tries)
        chains.kernel = Independent(target, MORE_TRIES * tries)  # cheaper than compiling another kernel
        return finish(chains, poor, INDEPENDENT, MORE_TRIES * tries)

    def tuned(target: Target, tuning: Tuning, length: int, seed: np.random.SeedSequence) -> Chains:
        chains = Chains(Sweep(target, tuning), settings.chains, seed, backend)
        rates = warm_up(chains, length, bar, 1)
        terms = 0 if target.proposal is None else len(target.proposal.width)
        chains.kernel = Sweep(target, choose_tuning(tuning, chains.states, rates, terms))
        return chains

    with settings.progress_bar() as bar:
        wider = ""
        with contextlib.suppress(MixesPoorly):
            return independent(target, seeds[0], POOR_ESS_PER_DRAW[0])
        with contextlib.suppress(MixesPoorly):
            return finish(tuned(target, Tuning(), WARM_UP, seeds[1]), POOR_ESS_PER_DRAW[1], TUNED)
        target, wider = sturdier(target), ", wider"
        with contextlib.suppress(MixesPoorly):
            return independent(target, seeds[3], POOR_ESS_PER_DRAW[1])
        return finish(tuned(target, CAREFUL, LONG_WARM_UP, seeds[2]), 0.0, TUNED)


def warn_unless_converged(
    convergence: Convergence, settings: Sampling, advice: str = "Simplify the model, or set more `draws`."
) -> None:
    """Issue a `ConvergenceWarning` that says what to try."""
    if not convergence.converged:
        advice = "Raise `draws`, or leave it out." if settings.draws else advice
        warn(f"{convergence} {advice}", ConvergenceWarning)
