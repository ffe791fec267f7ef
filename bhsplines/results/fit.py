"""What every kind of fit offers."""

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bhsplines.results import storage
from bhsplines.results.curve import Curve
from bhsplines.results.marginals import COLUMNS, Marginals
from bhsplines.results.output import PathLike, printable
from bhsplines.samplers.convergence import Attempt, Convergence

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Fit(ABC):
    """What every fit has. `notes` lists dropped rows, warnings, and caps or bounds that bind."""

    convergence: Convergence
    notes: tuple[str, ...]  # what the reader of the results should know

    @property
    @abstractmethod
    def curves(self) -> Sequence[Curve]:
        """The terms that have a level."""

    @abstractmethod
    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The posterior mean, sd, central interval, ESS and R-hat of the main parameters."""

    @abstractmethod
    def plot(self, **options: Any) -> "Figure":
        """Plot what was estimated, with its bands, on `ax=` or `figure=` if given."""

    @abstractmethod
    def _variables(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The data variables and coordinates of `posterior`."""

    @abstractmethod
    def _report(self) -> list[str]:
        """The paragraphs that `print(fit)` shows above the notes."""

    @property
    def converged(self) -> bool:
        """Whether every quantity met `target_ess` and R-hat <= 1.01, and the checks of tails and weights."""
        return self.convergence.converged

    def diagnostics(self) -> pd.DataFrame:
        """The bulk ESS, R-hat and tail ESS of every monitored quantity."""
        return self.convergence.table()

    @property
    def sampler(self) -> pd.DataFrame:
        """What the sampler did: a row for each run of a kernel, in order.

        The columns are the `block`, the `kernel`, its `acceptance` rate, its `draws` per chain, the
        `proposals_per_draw`, and the `outcome`: "kept", or why the sampler started again.
        """
        table = pd.DataFrame(self.convergence.attempts, columns=Attempt._fields)
        return table[["block", *table.columns.drop("block")]]

    @cached_property
    def posterior(self) -> "xarray.Dataset":
        """The draws, with dimensions (chain, draw, ...)."""
        import xarray

        variables, coords = self._variables()
        dataset = xarray.Dataset(variables, coords)
        return dataset.assign_coords({name: np.arange(dataset.sizes[name]) for name in ("chain", "draw")})

    def levels(self) -> pd.DataFrame:
        """The posterior probability of each level (rows) for each term (columns)."""
        top = max((max(curve.caps) for curve in self.curves), default=0)
        shares = {
            c.label: np.bincount(c.level.ravel(), minlength=top + 1)[1:] / c.level.size for c in self.curves
        }
        return pd.DataFrame(shares, pd.RangeIndex(1, top + 1, name="level"))

    def plot_levels(self, **where: Any) -> "Figure":
        """Plot the posterior probability of each level, for each term, on `ax=` or `figure=` if given."""
        from bhsplines.results import chain_plots

        return chain_plots.levels(self.curves, self.levels(), **where)

    def plot_trace(self, names: str | Sequence[str] | None = None, **where: Any) -> "Figure":
        """Plot each chain's draws and their histogram, on `ax=` or `figure=` if given.

        `names` are variables of `posterior`, such as "beta", or entries of them, such as "beta[income]".
        By default, up to 12 are shown.
        """
        from bhsplines.results import chain_plots

        return chain_plots.trace(self.posterior, names, **where)

    def to_arviz(self, log_likelihood: bool | None = None) -> Any:
        """The fit as ArviZ takes it: `posterior`, `sample_stats` and, for a regression, the rows' groups.

        By default the log-likelihood, which ArviZ needs for LOO, is included if it takes under 400 MB.
        The result is an `xarray.DataTree`, or an `InferenceData` where an ArviZ before 1.0 is installed.
        """
        return storage.to_arviz(self._groups(log_likelihood))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the fit, with the rows that it used, to one netCDF file that `bh.load` and ArviZ read.

        The file appears whole or not at all. An existing one is replaced only with `overwrite=True`.
        """
        storage.save(self, path, overwrite)

    def _observed(self) -> storage.Observed | None:
        return None

    def _groups(self, log_likelihood: bool | None) -> "xarray.DataTree":
        return storage.arviz_groups(self.posterior, self.convergence.stats, self._observed(), log_likelihood)

    def _table(self) -> pd.DataFrame:
        """The table that the report shows."""
        return self.summary()

    def _other_notes(self) -> Sequence[str]:
        """The notes that the report has not shown."""
        return self.notes

    def _paragraphs(self) -> list[str]:
        notes = [f"Note: {note}" for note in self._other_notes()]
        return [*self._report(), "\n".join([str(self.convergence), *notes])]

    def __repr__(self) -> str:
        return printable("\n\n".join(self._paragraphs()))

    def _repr_html_(self) -> str:
        cells = _summary_cells(self._table())
        table, blocks = cells.to_string(), []
        for paragraph in self._paragraphs():
            for part in filter(None, paragraph.partition(table)):
                text = html.escape(printable(part.strip("\n")))
                as_text = f'<pre style="white-space: pre-wrap">{text}</pre>'
                blocks.append(cells.to_html(border=0, escape=True) if part == table else as_text)
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(blocks) + "</div>"


def summarise(draws: np.ndarray, index: pd.Index, prob: float) -> pd.DataFrame:
    """One row for each column of (chain, draw, parameter) draws."""
    return pd.DataFrame(Marginals.of_chains(draws).table(prob), index, list(COLUMNS))


def format_summary(summary: pd.DataFrame) -> str:
    """A summary table with as many digits as each row's sd warrants."""
    return _summary_cells(summary).to_string()


def _summary_cells(summary: pd.DataFrame) -> pd.DataFrame:
    def row(values: pd.Series) -> list[str]:
        size = values[["mean", "lower", "upper"]].abs().max() / values["sd"] if values["sd"] > 0 else 1.0
        digits = int(np.clip(np.ceil(np.log10(size)) + 2, 3, 12))
        estimates = [f"{values[name]:.{digits}g}" for name in ("mean", "lower", "upper")]
        return [
            estimates[0],
            f"{values['sd']:.3g}",
            *estimates[1:],
            f"{values['ess']:.0f}",
            f"{values['r_hat']:.3f}",
            *("" if np.isnan(other) else f"{other:.{digits}g}" for other in values.iloc[6:]),
        ]

    return pd.DataFrame(
        [row(values) for _, values in summary.iterrows()], list(summary.index), summary.columns
    )
