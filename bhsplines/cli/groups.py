"""`bhsplines regress --by`: one regression for each group of a table."""

from pathlib import Path
from typing import Any

import pandas as pd

import bhsplines as bh
from bhsplines.batch.groups import names_of
from bhsplines.batch.jobs import about
from bhsplines.batch.results import coefficients, stacked
from bhsplines.cli.saving import Results
from bhsplines.results.output import printable, write_csv

MOST_ROWS = 60  # that are printed, when --out has them all


def fit_groups(formula: str, file: Path, by: list[str], options: dict[str, Any], results: Results) -> int:
    """Print the groups' coefficients, and write their tables. Returns 1 if a group failed."""

    def keep(fit: Any) -> tuple:
        return coefficients(fit, 0.95), coefficients(fit, 0.95, of_sigma=True), about(fit)

    fits: Any = bh.regress_many(formula, file, by=by, keep=keep, **options)
    named = {name: fits[key] for name, key in names_of(fits).items()}
    failures = {name: str(found.error) for name, found in named.items() if isinstance(found, bh.FailedFit)}
    kept = {name: found for name, found in named.items() if name not in failures}
    summary, of_sigma = (stacked((name, found[i]) for name, found in kept.items()) for i in range(2))
    most = MOST_ROWS if results.wanted else None
    print(printable(summary.to_string(float_format="{:.5g}".format, max_rows=most)))
    for name, error in list(failures.items())[:most]:
        print(printable(f"{name} failed: {error}"))
    if results.wanted:
        with results.folder() as folder:
            write_csv(summary, folder / "summary.csv")
            if len(of_sigma):
                write_csv(of_sigma, folder / "sigma_summary.csv")
            groups = pd.DataFrame([found[2] for found in kept.values()], pd.Index(kept, name="dataset"))
            write_csv(groups, folder / "groups.csv")
            write_csv(
                pd.DataFrame(failures.items(), columns=["dataset", "error"]),
                folder / "failures.csv",
                index=False,
            )
    return int(bool(failures))
