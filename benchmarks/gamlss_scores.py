"""Held-out log densities of gamlss's JSU and BCT on the real jobs of over 1,000 rows.

    python -m benchmarks.gamlss_scores DATA OUT [--rscript PATH]

DATA holds the folders `jobs` and `regression`. OUT gets NAME.FAMILY.csv, for `benchmarks.real_data --gamlss`.
gamlss has our mean, and P-splines in the covariates of our sigma. BCT needs a positive response.
"""

import argparse
import subprocess
import time
from pathlib import Path

AMES = "Year_Built", "Year_Remod_Add", "Total_Bsmt_SF", "Garage_Area", "Wood_Deck_SF"
AMES_SMOOTH = ("log(Gr_Liv_Area)", "log(Lot_Area)", *AMES)
AMES_REST = "Full_Bath + Fireplaces + Neighborhood + Bldg_Type + Central_Air"
WAGE = "black + hisp + married + union + factor(year)"
BOTH = ("JSU", "BCT")
MODELS = {
    "jobs/petersen": ("y ~ x", "pb(x)", ["JSU"]),
    "jobs/nhanes": ("bmi ~ sex + pvc(age, by = sex)", "pb(age) + sex", BOTH),
    "regression/k401k": (
        "nettfa ~ inc + age + I(age^2) + male + e401k",
        "pb(inc) + pb(age) + inc:age",
        ["JSU"],
    ),
    "regression/rent99": (
        "rent ~ pb(area) + pb(yearc) + location + bath + kitchen + central_heating",
        "pb(area) + pb(yearc) + location",
        BOTH,
    ),
    "jobs/wagepan": (f"lwage ~ educ + exper + expersq + {WAGE}", f"pb(educ) + pb(exper) + {WAGE}", ["JSU"]),
    "jobs/ames": (
        f"log(Sale_Price) ~ {' + '.join(AMES_SMOOTH)} + {AMES_REST}",
        f"{' + '.join(f'pb({name})' for name in AMES_SMOOTH)} + {AMES_REST}",
        BOTH,
    ),
    "regression/diamonds": ("log_price ~ log_carat + cut + color + clarity", "pb(log_carat)", BOTH),
    "jobs/wagepan_within": (
        "lwage ~ expersq + married + union + factor(nr) + factor(year)",
        "pb(expersq) + married + union + factor(year)",
        ["JSU"],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    script = Path(__file__).parent / "peers" / "gamlss_scores.R"
    for job, (mean, sigma, families) in MODELS.items():
        for family in families:
            out, start = options.out / f"{Path(job).name}.{family}.csv", time.perf_counter()
            command = [options.rscript, script, options.data / f"{job}.csv", mean, sigma, family, out]
            subprocess.run(command, check=True)
            print(f"{out.name}: {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
