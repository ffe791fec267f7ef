"""One data set's fit, as a job that can travel to another process and returns only plain values."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import bhsplines as bh
from bhsplines.batch import arguments
from bhsplines.batch.engine import FailedFit, dataset_seed
from bhsplines.batch.results import coefficients
from bhsplines.batch.sources import file_digest
from bhsplines.errors import InputError
from bhsplines.runtime.backend import Backend
from bhsplines.studies.grid import Replicate


class Outcome(NamedTuple):
    """What is kept of one data set."""

    tables: dict[str, list[dict[str, Any]]]  # its rows, by the stem of the output file
    error: str | None = None
    saved: bytes | None = None  # the file of `fit.save`; workers write nothing in the output folder

    @classmethod
    def of(cls, result: "Outcome | FailedFit") -> "Outcome":
        """What `fit_each` yields, with an exception made text."""
        if isinstance(result, FailedFit):
            return cls({}, str(result.error if isinstance(result.error, InputError) else result))
        return result


@dataclass(frozen=True)
class Job:
    """Fits one data set when called."""

    name: str
    content: Any  # a path, a data frame, a `Group` or a `Replicate`
    digest: str
    model: str
    arguments: Mapping[str, Any]
    seed: int  # of the run
    prob: float
    save: bool

    def __call__(self) -> Outcome:
        start, seed = time.perf_counter(), dataset_seed(self.seed, self.name)
        if isinstance(self.content, Replicate):
            fit, summary, tables = self._simulate(self.content, seed)
        else:
            fit = self._fit(arguments.with_data(self.model, self.arguments, self.content), seed)
            summary, tables = coefficients(fit, self.prob), {}
            if isinstance(self.content, Path) and file_digest(self.content) != self.digest:
                raise InputError(f"{self.content.name} changed during the run. Run the command again.")
        timing = {
            "seconds": round(time.perf_counter() - start, 3),
            "device": Backend.default().device.device_kind,
        }
        tables |= {
            "summary": _rows(summary),
            "datasets": [{} if fit is None else about(fit)],
            "timings": [timing],
        }
        if self.model == "regress" and fit is not None and len(fit.design.sigma.shared_names) > 1:
            tables["sigma_summary"] = _rows(coefficients(fit, self.prob, of_sigma=True))
        return Outcome(tables, saved=_file_of(fit) if self.save and fit is not None else None)

    def _fit(self, given: Mapping[str, Any], seed: int) -> Any:
        return getattr(bh, self.model)(**given, seed=seed, progress=False)

    def _simulate(self, replicate: Replicate, seed: int) -> tuple[Any, pd.DataFrame, dict[str, Any]]:
        scenario: Any = replicate.scenario
        data_seed = dataset_seed(self.seed, replicate.data_name)
        if replicate.arguments is None:
            fit, summary, scores = None, scenario.baseline(replicate.prior, data_seed, self.prob), {}
        else:
            fit = self._fit(scenario.arguments(data_seed, replicate.arguments), seed)
            summary = fit.summary(self.prob)
            scores = {"converged": fit.converged} | scenario.score(fit, self.prob)
        scores |= scenario.score_coefficients(summary)
        row = {"data_seed": data_seed} | replicate.labels() | {k: float(v) for k, v in scores.items()}
        return fit, summary, {"scores": [row]}


def about(fit: Any) -> dict[str, Any]:
    """How a fit went, as plain values."""
    return {
        "converged": fit.converged,
        "min_ess": float(fit.convergence.ess.min()),
        "max_r_hat": float(fit.convergence.r_hat.max()),
        "notes": " ".join(fit.notes),
    }


def _rows(summary: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"coefficient": name, **dict(zip(summary.columns, values, strict=True))}
        for name, values in zip(summary.index, summary.to_numpy().tolist(), strict=True)
    ]


def _file_of(fit: Any) -> bytes:
    with tempfile.TemporaryDirectory(prefix="bhsplines-") as folder:
        fit.save(path := Path(folder, "fit.nc"))
        return path.read_bytes()
