"""A simulation grid: scenarios x priors x replicates."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bhsplines.studies.scenarios import Scenario


class Replicate(NamedTuple):
    """One fit of a grid."""

    scenario: Scenario
    number: int
    prior: str
    arguments: Mapping[str, Any] | None  # of the model; None for a classical baseline

    @property
    def data_name(self) -> str:
        """What seeds the data. It leaves out the prior, so that comparisons between priors are paired."""
        truth, n, *rest = dataclasses.astuple(self.scenario)
        return "/".join(map(str, [truth, *rest, f"n={n}", self.number]))

    @property
    def name(self) -> str:
        return f"{self.data_name}/{self.prior}"

    def labels(self) -> dict[str, Any]:
        """The leading columns of its row of scores."""
        fields = dataclasses.asdict(self.scenario)
        n = fields.pop("n")
        return fields | {"n": n, "prior": self.prior, "replicate": self.number}


@dataclass(frozen=True)
class Grid:
    """Every combination of a scenario, a prior and a replicate's number."""

    scenarios: tuple[Scenario, ...]
    priors: Mapping[str, Mapping[str, Any] | None]
    replicates: int
    plot: str  # the score that is drawn

    @property
    def axes(self) -> list[str]:
        """What tells the scenarios apart, besides n."""
        return [field.name for field in dataclasses.fields(self.scenarios[0]) if field.name != "n"]

    def __iter__(self) -> Iterator[Replicate]:
        # Fits of one shape come together, so that they share compiled code and fill a GPU's batches.
        for scenario in self.scenarios:
            for prior, arguments in self.priors.items():
                for number in range(self.replicates):
                    yield Replicate(scenario, number, prior, arguments)

    def rate(self, truth: str) -> float:
        """The minimax rate of the truth of this name."""
        return next(scenario.curve.rate for scenario in self.scenarios if scenario.truth == truth)
