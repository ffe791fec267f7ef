"""The effects of a factor's groups, whose draws are too many to keep, and are made when wanted."""

import dataclasses
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GroupEffects:
    """Given the linear coefficients, each effect is normal: mean - slopes @ (their departure) + noise."""

    label: str
    mean: np.ndarray  # (group,)
    slopes: np.ndarray  # (group, coefficient)
    centre: np.ndarray  # of the coefficients
    noise: np.ndarray  # (group,): an sd
    share: float  # of that sd which counts in a row's mean, where several factors' errors partly cancel
    group_sd: np.ndarray | None  # (chain, draw), for random intercepts
    seed: int
    picked: np.ndarray  # (chain, draw): the fit's own number of each draw

    def __call__(self, codes: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """Draws (row, chain x draw), given those of the coefficients. A negative code is a new group."""
        groups, inverse = np.unique(codes, return_inverse=True)
        picked, departure = self.picked.ravel(), linear.reshape(self.picked.size, -1) - self.centre
        # Each group has a stream of its own, so its draws are the same in every call.
        streams = (np.random.default_rng([self.seed, code % 2**63]) for code in groups.tolist())
        z = np.reshape([rng.standard_normal(picked.max() + 1)[picked] for rng in streams], (-1, len(picked)))
        known = groups.clip(0)
        draws = (
            self.mean[known, None]
            - self.slopes[known] @ departure.T
            + self.share * self.noise[known, None] * z
        )
        if self.group_sd is not None:
            draws[groups < 0] = z[groups < 0] * self.group_sd.ravel()
        return draws[inverse]

    def average(self, codes: np.ndarray) -> np.ndarray:
        return np.where(codes < 0, 0.0, self.mean[codes.clip(0)])

    def sd(self, linear: np.ndarray) -> np.ndarray:
        """Of each group's effect."""
        departure = linear.reshape(self.picked.size, -1) - self.centre
        covariance = departure.T @ departure / len(departure)
        return np.sqrt(self.noise**2 + np.vecdot(self.slopes @ covariance, self.slopes).clip(0))

    def take(self, draws: np.ndarray) -> "GroupEffects":
        """Some of the draws, counted with the chains end to end, as one chain."""
        group_sd = None if self.group_sd is None else self.group_sd.ravel()[draws][None]
        return dataclasses.replace(self, group_sd=group_sd, picked=self.picked.ravel()[draws][None])
