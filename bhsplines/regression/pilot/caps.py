"""The pilot under caps that are high enough."""

import dataclasses

from bhsplines.regression.caps import raised_for_cycles
from bhsplines.regression.pilot.designs import Blocks
from bhsplines.regression.pilot.rounds import Pilot, cycle_scores, fit_pilot
from bhsplines.regression.problem import Problem
from bhsplines.samplers.blocks.proposal import level_laws


def settle(problem: Problem) -> tuple[Blocks, Pilot]:
    """The pilot, with default caps raised until they hold the mean, and any cycle in the residuals."""
    pilot = None
    while True:
        blocks = Blocks(problem)
        pilot = fit_pilot(blocks, pilot)
        mean, of_mean = pilot.mean, blocks.of_mean
        if any(smooth.can_grow for smooth in of_mean.smooths):
            of_mean = of_mean.grown(level_laws(blocks.mean, mean.quadratic, mean.log_scale))
        pulls, excess = cycle_scores(pilot)
        smooths = (
            *(s if of_mean is not blocks.of_mean else raised_for_cycles(s, pulls) for s in of_mean.smooths),
            *(raised_for_cycles(smooth, excess) for smooth in blocks.of_sigma.smooths),
        )
        if all(new is old for new, old in zip(smooths, problem.smooths, strict=True)):
            return blocks, pilot
        problem = dataclasses.replace(problem, smooths=smooths)
