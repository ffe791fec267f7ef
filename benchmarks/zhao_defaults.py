"""Whether each of Zhao's priors converges with its defaults on real data.

FOLDER is as for `benchmarks.real_data`.
"""

import argparse
import json
from pathlib import Path

import bhsplines as bh
from benchmarks.cases import ZHAO_CASES
from benchmarks.common import Table

NAMES = ("engel", "abdom")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    cases = {case["name"]: case for case in json.loads((folder / "cases.json").read_text())}
    table = Table("Prior", *(f"`{name}`: converged, ESS, R-hat" for name in NAMES))
    for title, prior in {case.title: case.prior for case in ZHAO_CASES.values()}.items():
        cells = []
        for name in NAMES:
            fit = bh.regress(
                cases[name]["mean"], folder / f"{name}.csv", sigma=cases[name]["sigma"], prior=prior
            )
            ess, r_hat = fit.convergence.ess.min(), fit.convergence.r_hat.max()
            cells.append(f"{'yes' if fit.converged else 'no'}; {ess:,.0f}; {r_hat:.3f}")
        table.row(title, *cells)


if __name__ == "__main__":
    main()
