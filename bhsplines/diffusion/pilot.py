"""The pilot of a drift: Gauss and Newton's method on the steps' moments, with the regression's ridge fits."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhsplines.diffusion.check import memory
from bhsplines.diffusion.likelihood import StepSums, log_likelihood, moments_at
from bhsplines.diffusion.model import DriftModel
from bhsplines.diffusion.moments import Placed
from bhsplines.diffusion.problem import DriftProblem
from bhsplines.diffusion.substeps import DRAWS, Guess
from bhsplines.likelihoods.blocks import PART
from bhsplines.regression.pilot.rounds import MAX_SPREAD, assumed_curvature
from bhsplines.regression.pilot.squares import Squares, square_bound
from bhsplines.regression.ties import Ties
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.columns import Quadratic
from bhsplines.samplers.blocks.ridge import learn_scales

MAX_ROUNDS = 25  # a guard against cycling; a poor pilot only slows the sampler
SETTLED = 0.25  # the squared length of a step, in posterior sds; the expansion about it lands far closer
NUDGE = 1e-6  # of the functions' sizes, for derivatives
LEAST_SPARE = 0.05  # of a step that the drift leaves, however far out it starts
DOUBTED = 32  # the most directions of the drift that get the sandwich's spread
SHARES = np.append(0.0, 0.6 ** np.arange(12))  # of a step, that are tried side by side


class DriftPilot(NamedTuple):
    parameters: np.ndarray
    log_scale: np.ndarray
    root: np.ndarray  # of the parameters' posterior covariance
    spread: np.ndarray  # (2, length x cell): the posterior variances of the moments
    sums: StepSums
    squares: Squares
    z: np.ndarray  # the standardised residuals
    memory: tuple[float, float]  # the factors by which their memory raises the two parts' variances

    @property
    def averaged(self) -> StepSums:
        """The sums of the likelihood averaged over the spread of log sigma, as in variational inference."""
        return self.sums._replace(square=self.sums.square * np.exp(2 * self.spread[1]))


@dataclass(frozen=True, eq=False)
class StepsFit:
    """A model, and the steps as its likelihood reads them."""

    model: DriftModel
    placed: Placed
    backend: Backend

    @property
    def is_joint(self) -> bool:
        """With a known diffusion the model is taken at its word."""
        return self.model.problem.known is not None

    @classmethod
    def of(cls, problem: DriftProblem, substeps: int, backend: Backend) -> "StepsFit":
        return cls(DriftModel.of(problem), Placed.of(problem.steps, problem.grid, substeps), backend)

    def settle(self, guess: Guess | None = None) -> DriftPilot:
        """From the guess, or else from no drift and a constant sigma."""
        layout, prior, size = self.model.layout, self.model.linear_prior, self.model.layout.top.width
        parameters, log_scale = self._nearest(guess) if guess else (np.zeros(size), layout.typical_scales)
        directions, root, last = layout.top @ np.eye(size), np.zeros((size, 0)), None
        for _ in range(MAX_ROUNDS):
            moments, slopes = self.linearised(layout.top @ parameters, directions)
            pilot = self._at(parameters, log_scale, root, moments, slopes, last)
            quadratic = self.expansion(pilot, slopes, parameters).with_prior(prior)
            _, log_scale, target, root = learn_scales(layout, quadratic, log_scale)[0]
            step, shrinkage = target - parameters, np.exp(-2 * log_scale) @ layout.owners
            if last and step @ quadratic.gram @ step + shrinkage @ step**2 < SETTLED:
                break
            tried = parameters + np.outer(SHARES, step)
            penalty = tried**2 @ shrinkage + np.sum((tried[:, : layout.linear_size] @ prior.root) ** 2, 1)
            with np.errstate(all="ignore"):
                values = log_likelihood(pilot.averaged, self.moments((layout.top @ tried.T).T), self.is_joint)
            if not (best := np.nanargmax(values - penalty / 2)) and last:
                break
            parameters, last = tried[best], pilot
        return pilot._replace(log_scale=log_scale, root=root)

    def guess(self, pilot: DriftPilot) -> Guess:
        """Draws of the functions about the pilot, in pairs on either side of it."""
        away = pilot.root @ np.random.default_rng(0).standard_normal((len(pilot.root), DRAWS // 2))
        theta, functions = (
            self.model.layout.top @ (pilot.parameters[:, None] + np.hstack([away, -away])),
            self.model.functions,
        )
        return Guess(*(functions.offset[..., None] + functions.design @ theta).mT)

    def expansion(self, pilot: DriftPilot, slopes: np.ndarray, centre: np.ndarray) -> Quadratic:
        """About the pilot, which is `centre` in the coordinates that `slopes` are for."""
        _, weight, score, count, square, doubted = (a[..., self.used] for a in pilot.averaged)
        (of_mean, of_sigma), lost = slopes, (doubted * weight) @ slopes[0]
        gram = (
            (of_mean.T * weight) @ of_mean
            - lost.T @ lost
            + (of_sigma.T * assumed_curvature(count, square)) @ of_sigma
        )
        return Quadratic(
            gram, score @ of_mean - (doubted @ score) @ lost + (square - count) @ of_sigma + gram @ centre
        )

    def moments(self, theta: np.ndarray) -> np.ndarray:
        """From (count, theta) to (count, 2, length x cell)."""
        functions, transitions = self.model.functions, self.placed.transitions
        values = functions.offset + (functions.design @ theta.T).transpose(2, 0, 1)
        if transitions.is_euler:
            return values
        parts = np.pad(values, ((0, -len(theta) % PART), (0, 0), (0, 0)), "edge").reshape(
            -1, PART, *values.shape[1:]
        )
        return np.concatenate([self.backend.call(moments_at, transitions, part) for part in parts])[
            : len(theta)
        ]

    def linearised(self, theta: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The moments, and their slopes (2, used, direction) along the columns of `directions`."""
        effects = np.abs(self.model.functions.design @ directions).max(1)
        nudge = NUDGE / np.maximum(effects[0] / self.model.problem.drift_size + effects[1], 1e-300).clip(
            NUDGE
        )
        found = self.moments(theta + np.vstack([0 * theta, (directions * nudge).T]))
        return found[0], (found[1:] - found[0])[..., self.used].transpose(1, 2, 0) / nudge

    @cached_property
    def used(self) -> np.ndarray:
        """The lengths and cells that have steps."""
        return np.flatnonzero(self.placed.matrix.sum(0))

    @cached_property
    def _blur(self) -> float:
        """As in a regression, it keeps sigma off zero where the path stands still."""
        increment = self.model.problem.steps.increment
        return (
            float(Ties.of(increment, math.sqrt(np.mean(increment**2))).floor) * self.model.problem.sigma_size
        )

    def _nearest(self, guess: Guess) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and the scales of a ridge fit to the guess, as if it held the data."""
        layout, functions, problem = self.model.layout, self.model.functions, self.model.problem
        cell, cells = problem.grid.cell(problem.steps.start), len(problem.grid.middles)
        target = np.array([guess.drift.mean(0), guess.log_sigma.mean(0)])
        time, count = np.bincount(cell, problem.steps.duration, cells), np.bincount(cell, None, cells)
        weight, design = np.append(time * np.exp(-2 * target[1]), 2 * count), np.vstack(functions.design)
        quadratic = Quadratic(
            (design.T * weight) @ design, (weight * (target - functions.offset).ravel()) @ design
        )
        quadratic = layout.in_parameters(quadratic.with_prior(self.model.linear_prior))
        ridge = learn_scales(layout, quadratic, layout.typical_scales)[0]
        return ridge.parameters, ridge.log_scale

    def _at(
        self,
        parameters: np.ndarray,
        log_scale: np.ndarray,
        root: np.ndarray,
        moments: np.ndarray,
        slopes: np.ndarray,
        last: DriftPilot | None,
    ) -> DriftPilot:
        """The steps' sums at these moments. For a learnt diffusion, they are robust as a regression's are."""
        steps, matrix, spread = self.model.problem.steps, self.placed.matrix, np.zeros(moments.shape)
        spread[:, self.used] = np.sum((slopes @ root) ** 2, axis=2).clip(max=[[np.inf], [MAX_SPREAD]])
        mean, log_sd, of_mean, of_sigma = (matrix @ a for a in (*moments, *spread))
        length, variance = np.sqrt(steps.duration), np.exp(2 * log_sd)
        residual = steps.increment / length - mean * length
        z, precision, factors = residual / np.sqrt(variance), 1 / variance, (1.0, 1.0)
        squares = Squares(np.ones(len(z)), residual**2, np.ones(1), np.full(1, 2.0))
        if not self.is_joint:
            precision *= np.exp(-2 * of_sigma)
            rows = np.maximum(1 - of_mean * steps.duration * precision, LEAST_SPARE)
            blurred = np.copysign(np.sqrt(residual**2 + rows * self._blur**2), residual)
            pull = last.squares.pull(variance, of_sigma) if last else 0.0
            squares = Squares.of(rows, blurred, None, variance, pull, np.zeros(len(z), bool))
            factors = memory(z, steps.run), memory(squares.square / variance, steps.run)
        information, power = precision * steps.duration / factors[0], squares.power / factors[1]
        by_step = (
            information,
            information * residual / length,
            squares.rows * power,
            squares.square / variance * power,
        )
        weight, score, count, square = (values @ matrix for values in by_step)
        sums = StepSums(moments, weight, score, count, square, np.zeros((DOUBTED, len(count))))
        if not self.is_joint:
            held_out = (z / squares.rows) ** 2
            excess = information * np.maximum(held_out - square_bound(z * z, squares.rows), 0)
            self._doubt(sums, excess @ matrix, slopes[0] * self.model.layout.owners[0])
        return DriftPilot(parameters, log_scale, root, spread, sums, squares, z, factors)

    def _doubt(self, sums: StepSums, excess: np.ndarray, slopes: np.ndarray) -> None:
        """Fill in the sandwich, for this `excess` in the variance of the scores of the drift's `slopes`.

        Sigma's shape answers for squares up to their bound. The rest counts here, or the drift would bend
        to every jump.
        """
        if not excess.any():
            return
        size = np.sqrt(sums.weight[self.used])
        directions = np.linalg.svd(slopes * size[:, None], full_matrices=False).U[
            :, : self.model.smooths[0].caps[0]
        ]
        directions /= size[:, None]
        added, rotation = np.linalg.eigh((directions.T * excess[self.used]) @ directions)
        lost = (directions @ rotation * np.sqrt(1 - 1 / (1 + added.clip(0)))).T[-DOUBTED:]
        sums.doubted[: len(lost), self.used] = lost
