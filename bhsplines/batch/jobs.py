"""One data set's fit, as a job that can travel to another process and returns only plain values."""

import contextlib
import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import bhsplines as bh
from bhsplines.batch import arguments
from bhsplines.batch.engine import Cost, FailedFit, Task, dataset_seed
from bhsplines.batch.reading import Request
from bhsplines.batch.requests import start_series
from bhsplines.batch.results import coefficients
from bhsplines.batch.sources import file_digest
from bhsplines.errors import InputError
from bhsplines.regression.stacked.members import Model
from bhsplines.results.marginals import COLUMNS
from bhsplines.results.storage import file_of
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
    """One data set of a run."""

    name: str
    content: Any  # a path, a data frame, a `Group` or a `Replicate`
    digest: str
    model: str
    arguments: Mapping[str, Any]
    seed: int  # of the run
    prob: float
    save: bool

    def task(self, models: list[tuple[Mapping[str, Any], Model | None]]) -> Task:
        """`models` are those of earlier jobs, with their arguments; this one's joins them if it is new."""
        seed = dataset_seed(self.seed, self.name)

        @functools.cache
        def given() -> Mapping[str, Any]:
            if not isinstance(replicate := self.content, Replicate):
                return arguments.with_data(self.model, self.arguments, self.content)
            return replicate.scenario.arguments(self._data_seed, replicate.arguments or {})

        if isinstance(self.content, Replicate) and self.content.arguments is None:  # a baseline has no fit
            return Task(lambda: None, self._outcome)
        function = getattr(bh, self.model)

        def all_arguments() -> dict[str, Any]:
            return {**given(), "seed": seed, "progress": False}

        task = Task(lambda: function(**all_arguments()), self._outcome)
        if self.model != "regress":
            return task._replace(request=functools.partial(start_series, function, all_arguments))
        with contextlib.suppress(Exception):  # the fit meets it again, and reports it
            shared = {name: value for name, value in given().items() if name != "data"}
            if shared not in (known := [own for own, _ in models]):
                models.append((shared, Model.of(shared)))
                known.append(shared)
            if model := models[known.index(shared)][1]:
                return task._replace(request=Request(model, given()["data"], seed))
        return task

    @property
    def _data_seed(self) -> int:
        return dataset_seed(self.seed, self.content.data_name)

    def _outcome(self, fit: Any, cost: Cost) -> Outcome:
        began = time.perf_counter()
        if isinstance(self.content, Replicate):
            tables = self._scored(self.content, fit)
        elif isinstance(self.content, Path) and file_digest(self.content) != self.digest:
            raise InputError(f"{self.content.name} changed during the run. Run the command again.")
        else:
            tables = {"summary": self._coefficients(fit)}
        if self.model == "regress" and fit is not None and len(fit.design.sigma.shared_names) > 1:
            tables["sigma_summary"] = self._coefficients(fit, of_sigma=True)
        tables["datasets"] = [{} if fit is None else about(fit)]
        seconds = round(cost.seconds + time.perf_counter() - began, 3)
        tables["timings"] = [{"seconds": seconds, "device": cost.device}]
        return Outcome(tables, saved=file_of(fit) if self.save and fit is not None else None)

    def _coefficients(self, fit: Any, of_sigma: bool = False) -> list[dict[str, Any]]:
        names, values, references = coefficients(fit, self.prob, of_sigma)
        table = pd.DataFrame(values, names, list(COLUMNS))
        return _rows(table.assign(reference=references) if self.model == "regress" else table)

    def _scored(self, replicate: Replicate, fit: Any) -> dict[str, Any]:
        scenario: Any = replicate.scenario
        if fit is None:
            summary, scores = scenario.baseline(replicate.prior, self._data_seed, self.prob), {}
        else:
            summary = fit.summary(self.prob)
            scores = {"converged": fit.converged} | scenario.score(fit, self.prob)
        scores |= scenario.score_coefficients(summary)
        row = {"data_seed": self._data_seed} | replicate.labels() | {k: float(v) for k, v in scores.items()}
        return {"scores": [row], "summary": _rows(summary)}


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
