"""The files that pass between the benchmark and a peer: CSV, which R reads with no extra package."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

EXTRA_COEFFICIENTS = 3  # cubic splines on K intervals have K + 3


class Run(NamedTuple):
    draws: np.ndarray  # (chain, draw, quantity): beta, then log sigma at the probes
    seconds: float
    form: str  # the parametrisation or settings that the peer chose


@dataclasses.dataclass(frozen=True)
class Job:
    """One regression to fit. A peer gets the folder that holds it as its only argument."""

    data: pd.DataFrame
    probes: pd.DataFrame
    terms: pd.DataFrame  # side ("mean" or "sigma"), covariates ("x1 x2"), sizes ("7 5"; "" if linear)
    case: str
    errors: str
    form: str  # the parametrisation that suited NumPyro
    cores: int
    repeats: int
    seconds: float  # about how long to sample for, over all repeats

    def write(self, folder: Path) -> None:
        settings = dict(vars(self))
        for name in ("data", "probes", "terms"):
            settings.pop(name).to_csv(folder / f"{name}.csv", index=False)
        pd.DataFrame([settings]).to_csv(folder / "settings.csv", index=False)

    @classmethod
    def read(cls, folder: Path) -> "Job":
        data, probes, settings = (pd.read_csv(folder / f"{f}.csv") for f in ("data", "probes", "settings"))
        terms = pd.read_csv(folder / "terms.csv", dtype=str, keep_default_na=False)
        return cls(data, probes, terms, **settings.to_dict("records")[0])

    @property
    def smooths(self) -> list[tuple[str, list[str], list[int]]]:
        """Each smooth's side, covariates and basis sizes; the mean's come first."""
        rows = self.terms.itertuples()
        return [(t.side, t.covariates.split(), list(map(int, t.sizes.split()))) for t in rows if t.sizes]

    @property
    def levels(self) -> list[tuple[int, ...]]:
        return [tuple(size - EXTRA_COEFFICIENTS for size in sizes) for _, _, sizes in self.smooths]


def write_runs(folder: Path, runs: list[Run]) -> None:
    """One file a run, with a row for each draw: form, seconds, chain, and the quantities."""
    for i, (draws, seconds, form) in enumerate(runs):
        chain = np.repeat(np.arange(len(draws)), draws.shape[1])
        labels = pd.DataFrame({"form": form, "seconds": seconds, "chain": chain})
        labels.join(pd.DataFrame(np.concatenate(draws))).to_csv(folder / f"run-{i}.csv", index=False)


def read_runs(folder: Path) -> list[Run]:
    return [
        Run(np.stack([chain.iloc[:, 3:] for _, chain in t.groupby("chain")]), t.seconds[0], str(t.form[0]))
        for t in map(pd.read_csv, sorted(folder.glob("run-*.csv")))
    ]
