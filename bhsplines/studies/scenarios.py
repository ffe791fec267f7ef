"""What a study simulates for each model, and how it scores a fit against the truth."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bhsplines import checks
from bhsplines.diffusion.simulation import simulate_paths
from bhsplines.errors import InputError
from bhsplines.runtime.arrays import spaced
from bhsplines.studies import truths
from bhsplines.studies.baselines import BASELINES
from bhsplines.studies.distances import hellinger, kullback_leibler

BETA = {"Intercept": 1.0, "x": 2.0, "z": -1.0}
MOST_ROWS = 100_000_000  # 0.8 GB for each column
PATH_STEPS = 1000  # a long path is cut into these, which are simulated side by side
SCORED_DRAWS = 500  # their Monte Carlo error is small beside a replicate's own
DISTANCE_DRAWS = 100  # enough for a posterior mean whose own spread is the replicates'


@dataclass(frozen=True)
class Scenario(ABC):
    """One cell of a simulation grid, less the prior. Fields past `n` are further axes of the grid."""

    truth: str
    n: int

    supplies: ClassVar[tuple[str, ...]]  # the model's arguments that a config cannot also give

    def __post_init__(self) -> None:
        checks.integer("Each of sizes", self.n)
        _ = self.curve  # an unknown truth is refused here

    @property
    def curve(self) -> truths.Truth:
        """The true function."""
        return truths.signal_truth(self.truth)

    @property
    def score_names(self) -> list[str]:
        """The scores of a study's table. The first is the one that it plots by default."""
        return ["posterior_l2", "l2", "band_coverage", "band_width", "level"]

    @abstractmethod
    def simulate(self, seed: int) -> dict[str, Any]:
        """One data set, as the arguments of the model's function."""

    def arguments(self, seed: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """`simulate(seed)` with the user's own arguments, which win."""
        return self.simulate(seed) | dict(given)

    def score(self, fit: Any, prob: float) -> dict[str, float]:
        """The errors of a fit, averaged over [0, 1]."""
        (x,) = truths.lattice(1, 1009)
        draws = fit.curve.take(spaced(fit.curve.level.size, SCORED_DRAWS))(x[:, None])[0]
        return _curve_scores(draws, draws.mean(0), self.curve(x), prob) | _level(fit)

    def score_coefficients(self, summary: pd.DataFrame) -> dict[str, float]:
        """The errors of the rows of `summary` that have a true value."""
        return {}


@dataclass(frozen=True)
class Regression(Scenario):
    """y = 1 + 2 x + sigma(x) e, or y = 1 + 2 x - z + sigma(x, z) e, with covariates in [0, 1].

    Examples
    --------
    >>> simulated = Regression("surface", 100, errors="heavy").simulate(seed=0)
    >>> simulated["formula"], simulated["sigma"], simulated["data"].shape
    ('y ~ x + z', 'te(x, z)', (100, 3))
    """

    covariates: str = "uniform"
    errors: str = "normal"

    supplies = ("formula", "weights", "read")

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("Each of sizes", self.n, least=10, most=MOST_ROWS)
        checks.one_of("simulation.covariates", self.covariates, truths.COVARIATES)
        checks.one_of("simulation.errors", self.errors, truths.ERRORS)

    @property
    def curve(self) -> truths.Truth:
        return truths.sigma_truth(self.truth)

    @property
    def score_names(self) -> list[str]:
        names = ["Intercept", *self._names()]
        coefficients = [f"{score}[{name}]" for score in ("bias", "rmse", "coverage") for name in names]
        return ["posterior_hellinger", "hellinger", "kl", "sigma_kl", *super().score_names, *coefficients]

    def points(self) -> pd.DataFrame:
        """Covariates that stand for their law, at which a fit is scored."""
        dimension = self.curve.dimension
        return self._covariates(truths.lattice(dimension, 499 if dimension == 1 else 987))

    def at(self, covariates: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The true mean and sigma at each row."""
        names = self._names()
        mean = BETA["Intercept"] + sum(BETA[name] * covariates[name].to_numpy() for name in names)
        return np.asarray(mean), self.curve(*covariates[names].to_numpy().T)

    def simulate(self, seed: int) -> dict[str, Any]:
        rng, names = np.random.default_rng(seed), self._names()
        data = self._covariates(rng.random((len(names), self.n)))
        mean, sigma = self.at(data)
        data["y"] = mean + sigma * truths.ERRORS[self.errors](rng, self.n)
        additive = self.curve.additive or len(names) == 1
        terms = " + ".join(f"s({name})" for name in names) if additive else "te(x, z)"
        return {"formula": f"y ~ {' + '.join(names)}", "data": data, "sigma": terms}

    def arguments(self, seed: int, given: Mapping[str, Any]) -> dict[str, Any]:
        arguments = super().arguments(seed, given)
        if "bounds" in given and self.curve.dimension == 1:  # one grid may hold truths of both dimensions
            arguments["bounds"] = {name: ends for name, ends in given["bounds"].items() if name != "z"}
        return arguments

    def score(self, fit: Any, prob: float) -> dict[str, float]:
        points, draws = self.points(), fit.draws.thinned(SCORED_DRAWS)
        arrays, truth = fit.design.apply(points), self.at(points)
        mean, sigma = draws.mean(arrays.mean)[0], draws.sigma(arrays.sigma)[0]
        sigma = sigma * np.reshape(draws.flat_law.sd(), (-1, 1))
        centre, few = (mean.mean(0), np.median(sigma, axis=0)), spaced(len(mean), DISTANCE_DRAWS)
        distances = {
            "hellinger": hellinger(*centre, *truth),
            "posterior_hellinger": hellinger(mean[few], sigma[few], *truth).mean(),
            "kl": kullback_leibler(*centre, *truth),
            "sigma_kl": kullback_leibler(0.0, centre[1], 0.0, truth[1]),
        }
        return distances | _curve_scores(sigma, centre[1], truth[1], prob) | _level(fit)

    def score_coefficients(self, summary: pd.DataFrame) -> dict[str, float]:
        scores = {}
        for name, row in summary.iterrows():
            scores[f"error[{name}]"] = row["mean"] - BETA[name]
            scores[f"coverage[{name}]"] = float(row["lower"] <= BETA[name] <= row["upper"])
        return scores

    def baseline(self, name: str, seed: int, prob: float) -> pd.DataFrame:
        """A classical estimate from the data set of this seed, in the leading columns of `fit.summary()`."""
        data, names = self.simulate(seed)["data"], self._names()
        columns = np.column_stack([np.ones(self.n), data[names]])
        mean, sd = BASELINES[name](columns, data["y"].to_numpy(), self.at(data)[1])
        margin = ndtri((1 + prob) / 2) * sd
        table = {"mean": mean, "sd": sd, "lower": mean - margin, "upper": mean + margin}
        return pd.DataFrame(table, ["Intercept", *names])

    def _names(self) -> list[str]:
        return ["x", "z"][: self.curve.dimension]

    def _covariates(self, uniform: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(truths.COVARIATES[self.covariates](uniform).T, columns=self._names())


@dataclass(frozen=True)
class WhiteNoise(Scenario):
    """dX = f dt + dW / sqrt(n), seen as a path, so that priors in any basis get the same data."""

    steps: int = 8192

    supplies = ("n", "coefficients", "path", "read")

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("simulation.steps", self.steps, least=2, most=MOST_ROWS // 8)

    def simulate(self, seed: int) -> dict[str, Any]:
        average = self.curve(*truths.lattice(1, 8 * self.steps)).reshape(self.steps, 8).mean(1)
        noise = np.random.default_rng(seed).standard_normal(self.steps) / np.sqrt(self.n * self.steps)
        return {"n": self.n, "path": np.append(0.0, np.cumsum(average / self.steps + noise))}


@dataclass(frozen=True)
class Drift(Scenario):
    """dX = b(X) dt + dW with b of period 1, seen every `step` for a time n.

    The time is shared among independent stationary paths, which are far quicker to simulate than one.
    """

    step: float = 0.01
    substeps: int = 1  # Euler steps of the simulation within each observed step

    supplies = ("x", "t", "by", "backwards", "time_unit", "bounds", "period", "read")

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("simulation.step", self.step, 0)
        checks.integer("simulation.substeps", self.substeps)
        if not 10 <= self.n / self.step <= MOST_ROWS / self.substeps:
            raise InputError(
                f"A size of {self.n:,} at a step of {self.step:g} must give at least 10 observations, "
                f"and at most {MOST_ROWS:,} Euler steps."
            )
        if not self.curve.periodic:
            raise InputError(
                f"A drift's truth has the period 1, as periodic(1.5) does; {self.truth} has not."
            )

    def simulate(self, seed: int) -> dict[str, Any]:
        count = round(self.n / self.step)
        paths = math.ceil(count / PATH_STEPS)
        # Modulo 1, the stationary density is proportional to exp(2 integral of b), since b averages 0.
        (grid,) = truths.lattice(1, 4096)
        mass = np.cumsum(np.exp(2 * np.cumsum(self.curve(grid)) / len(grid)))
        start = np.interp(np.random.default_rng([seed, 1]).random(paths), mass / mass[-1], grid)
        times = self.step * np.arange(round(count / paths) + 1)
        x = simulate_paths(
            self.curve, 1.0, times, start=start, paths=paths, substeps=self.substeps, seed=seed
        )
        known = {"period": 1.0, "diffusion": 1.0, "substeps": 1 if self.substeps == 1 else "auto"}
        return {"x": x.ravel(), "t": self.step, "by": np.repeat(np.arange(paths), len(times))} | known


SCENARIOS: dict[str, type[Scenario]] = {"regress": Regression, "white_noise": WhiteNoise, "drift": Drift}


def _curve_scores(draws: np.ndarray, estimate: np.ndarray, truth: np.ndarray, prob: float) -> dict[str, Any]:
    """From draws (draw, point) of a curve, and the estimate and the truth at those points."""
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return {
        "l2": np.sqrt(np.mean((estimate - truth) ** 2)),
        "posterior_l2": np.sqrt(np.mean((draws - truth) ** 2, axis=1)).mean(),
        "band_coverage": np.mean((lower <= truth) & (truth <= upper)),
        "band_width": np.mean(upper - lower),
    }


def _level(fit: Any) -> dict[str, Any]:
    return {"level": np.mean([curve.level for curve in fit.curves])} if fit.curves else {}
