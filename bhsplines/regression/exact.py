"""An exact joint posterior, by the quicker of two samplers."""

import contextlib
import dataclasses

import numpy as np

from bhsplines.regression import joint, one_block
from bhsplines.regression.pilot.caps import settle
from bhsplines.regression.pilot.designs import Blocks
from bhsplines.regression.pilot.rounds import Pilot
from bhsplines.regression.problem import Problem
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import MixesPoorly, Sampled
from bhsplines.samplers.settings import Sampling

MANY_ROWS = 8000  # from which a likelihood that can be compressed is quicker so


def sample(problem: Problem, settings: Sampling, backend: Backend) -> tuple[Problem, Sampled]:
    """As one block where that suits the problem and mixes; otherwise in whitened coordinates."""
    settings.draw_range(problem.size)
    attempts: list[Attempt] = []
    if (is_suited := _suits_one_block(problem, backend)) or problem.mean_terms:
        blocks, pilot = settle(problem)
        problem = _with_mean_searched(problem, blocks, pilot)
        # Under normal errors a wild row decides the fit, which is then far from the pilot's.
        if is_suited and not (pilot.is_wild.any() and problem.model.law.is_gaussian):
            with contextlib.suppress(MixesPoorly, np.linalg.LinAlgError):
                return one_block.sample(blocks, pilot, settings, backend, attempts)
    return joint.sample(problem, settings, backend, attempts)


def with_mean_searched(problem: Problem) -> Problem:
    """With caps and scales for the mean's terms, as the whitened pilot finds only the nearest mode."""
    return _with_mean_searched(problem, *settle(problem)) if problem.mean_terms else problem


def _with_mean_searched(problem: Problem, blocks: Blocks, pilot: Pilot) -> Problem:
    smooths = blocks.of_mean.smooths + problem.smooths[problem.mean_terms :]
    return dataclasses.replace(problem, smooths=smooths, mean_log_scale=tuple(pilot.mean.log_scale))


def _suits_one_block(problem: Problem, backend: Backend) -> bool:
    """A GPU does better with a sampler that is wholly compiled. Two starts may be two modes."""
    is_compressible = problem.model.law.is_gaussian and sum(len(s.caps) for s in problem.smooths) <= 1
    return (
        problem.is_log_linear
        and problem.linear_prior.box is None
        and len(problem.starts.means) == 1
        and not backend.vectorise
        and not (is_compressible and len(problem.rows.count) > MANY_ROWS)
    )
