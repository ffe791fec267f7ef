"""Effects beside marginaleffects, held-out house prices and centiles, and the time of each call.

    python -m benchmarks.after_fit DATA [--rscript PATH]

DATA holds the folders `jobs` and `regression`. It needs statsmodels, R's gamlss, and marginaleffects,
which needs a Polars before 2.
"""

import argparse
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import bhsplines as bh
from benchmarks.common import timed
from benchmarks.jobs import read_jobs

SHAPE = "s(age) + sex"
PEER_FORMULAS = {
    "jtrain2": ("re78 ~ train * educ + age + I(age**2) + np.log(re75 + 1)", None),
    "ames": ("Sale_Price ~ np.log(Gr_Liv_Area) * Central_Air + Year_Built + Bldg_Type", "Central_Air"),
}


def beside_marginaleffects(jobs: dict) -> None:
    import marginaleffects
    import statsmodels.formula.api as smf

    for name, (formula, by) in PEER_FORMULAS.items():
        data = jobs[name].data
        data = data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), "category"))
        ours = bh.regress(formula, data, sigma="1", target_ess=10_000).effects(by=by).reset_index()
        peer = marginaleffects.avg_slopes(smf.ols(formula, data).fit(), vcov="HC3", by=by or True).to_pandas()
        level = peer["contrast"].str.extract(r"^(?:mean\()?([A-Za-z]\w*)\)? - ")[0]
        peer["effect"] = peer["term"] + ("[T." + level + "]").fillna("")
        both = ours.merge(peer, on=["effect", *filter(None, [by])])
        ratio = both["sd"] / both["std_error"]
        print(
            f"{name}: {len(both)} of {len(ours)} effects, at most "
            f"{np.max(abs(both['mean'] - both['estimate']) / both['sd']):.3f} sd apart; "
            f"sds {ratio.min():.2f} to {ratio.max():.2f} times HC3's"
        )


def held_out(job, work, **options) -> pd.DataFrame:
    """`work(fit, rows)` for each fold, without the rows of a category that its fit has not seen."""
    parts = []
    for fold, rows in job.data.groupby("fold"):
        rest = job.data[job.data["fold"] != fold]
        for name in rows.select_dtypes(exclude="number"):
            rows = rows[rows[name].isin(rest[name])]
        fit, seconds = timed(bh.regress, job.formula, rest, **options)
        parts.append(rows.assign(seconds=seconds, **work(fit, rows)))
    return pd.concat(parts).sort_index()


def prices(job) -> None:
    def work(fit, rows):
        simulated = fit.simulate(rows, 1000, units="original").mean(0)
        return {**fit.predict(rows, units="original"), "simulated": simulated}

    table = held_out(job, work)
    price = table["Sale_Price"]
    print(
        f"ames: predicted over actual {table['mean'].mean() / price.mean():.4f}, simulated "
        f"{table['simulated'].mean() / price.mean():.4f}; "
        f"limits hold {price.between(table.lower, table.upper).mean():.1%}"
    )


def centiles(job, file: Path, rscript: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).parent / "peers" / "gamlss_centiles.R"
        subprocess.run([rscript, script, file, f"{folder}/out.csv"], check=True, capture_output=True)
        peer = pd.read_csv(f"{folder}/out.csv")
    tables = {"gamlss BCT": peer}
    for shape in (None, SHAPE):
        tables[f"shape={shape}"] = held_out(
            job, lambda fit, rows: {"score": fit.log_predictive(rows), "cdf": fit.cdf(rows)}, shape=shape
        )
    third, probs = pd.qcut(job.data["age"], 3), np.array([0.03, 0.5, 0.97])
    for name, table in tables.items():
        below, gap = (
            pd.DataFrame(table["cdf"].to_numpy()[:, None] < probs).groupby(third),
            table.score - peer.score,
        )
        errors = (below.mean() - probs) / np.sqrt(probs * (1 - probs) / below.count())
        print(
            f"{name}: score {table.score.mean():.4f}, less gamlss's {gap.mean():+.4f} ({gap.sem():.4f}); "
            f"shares at most {errors.abs().max(axis=None):.1f} se off; {table.seconds.median():.2f} s a fit"
        )


def call_times(fit) -> dict[str, float]:
    x = next(
        name
        for name in fit.design.mean.columns
        if fit.data[name].nunique() > 9 and fit.design.kinds[name] == "number"
    )
    calls = {
        "effects": fit.effects,
        "effects, original": lambda: fit.effects(units="original"),
        "hypothesis": lambda: fit.hypothesis(f"`{fit.design.mean.names[-1]}` = 0"),
        "table": lambda: fit.__maketables_coef_table__,
        "predict, original": lambda: fit.predict(units="original"),
        "cdf": fit.cdf,
        "residuals": lambda: fit.residuals(fit.data),
        "plot_centiles": lambda: fit.plot_centiles(x, figure=Figure()),
        "plot_effects": lambda: fit.plot_effects(x, x, figure=Figure()),
    }
    return {name: timed(call)[1] for name, call in calls.items()}


def times(jobs: dict) -> None:
    found = {}
    for job in jobs.values():
        options = {"formula": job.formula, "sigma": job.sigma} | (job.dependent or {})
        found[job.name] = call_times(bh.regress(data=job.data, **options))
    table = pd.DataFrame(found)
    table = pd.DataFrame(
        {"median": table.median(axis=1), "most": table.max(axis=1), "on": table.idxmax(axis=1)}
    )
    for n in (10**5, 10**6):
        x, z, e = np.random.default_rng(0).uniform(size=(3, n))
        data = {"x": x, "z": z, "y": np.exp(np.sin(3 * x) + z * x - (1 + x) * np.log(e) / 9)}
        table[f"{n:,} rows"] = call_times(bh.regress("log(y) ~ s(x) + z + z:x", data, sigma="s(x)"))
    print(table.round(2).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = {job.name: job for job in read_jobs(options.data)}
    beside_marginaleffects(jobs)
    prices(jobs["ames"])
    centiles(jobs["nhanes"], options.data / "jobs" / "nhanes.csv", options.rscript)
    times(jobs)


if __name__ == "__main__":
    main()
