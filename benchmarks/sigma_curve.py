"""The error of sigma beside mgcv's `gaulss`, on the same simulated data sets. Needs R with mgcv.

The error is the Kullback-Leibler divergence of the fitted noise from the true one, averaged over the
covariates' law. Ours uses the posterior median of sigma, and mgcv's its REML fit. mgcv's fits are kept in
the output folder and used again. `--beside-normal` compares the default with errors="normal", and needs no R.
"""

import argparse
import functools
import itertools
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

import bhsplines as bh
from benchmarks.common import Table
from bhsplines.batch.engine import Task, dataset_seed, fit_each
from bhsplines.runtime.threads import cores
from bhsplines.studies.distances import kullback_leibler
from bhsplines.studies.scenarios import Regression
from bhsplines.studies.truths import SIGMAS

LARGE = {"s(x)": "s(x, k=30)", "s(x) + s(z)": "s(x, k=30) + s(z, k=30)", "te(x, z)": "te(x, z, k=8)"}
METHODS = {"ours": "bhsplines", "even": "`shapes=False`", "large": "mgcv, k=30", "default": "mgcv's default"}


def mgcv_errors(replicates: dict[str, tuple[Regression, int]], rscript: str, folder: Path) -> pd.DataFrame:
    folder.mkdir(parents=True, exist_ok=True)
    jobs = []
    for name, (scenario, seed) in replicates.items():
        simulated = scenario.simulate(seed)
        pd.concat([simulated["data"], scenario.points()]).to_csv(folder / f"{name}.csv", index=False)
        jobs.append((name, simulated["formula"], simulated["sigma"], LARGE[simulated["sigma"]]))
    pd.DataFrame(jobs, columns=["name", "mean", "default", "large"]).to_csv(folder / "jobs.csv", index=False)
    command = [rscript, Path(__file__).with_suffix(".R"), folder, str(cores())]
    subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    errors = {}
    for name, (scenario, _) in replicates.items():
        truth, sigmas = scenario.at(scenario.points())[1], pd.read_csv(folder / f"{name}.out")
        errors[name] = {form: kullback_leibler(0.0, sigmas[form].to_numpy(), 0.0, truth) for form in sigmas}
    return pd.DataFrame(errors).T


def our_scores(replicates: dict[str, tuple[Regression, int]], **options) -> pd.DataFrame:
    def job(scenario: Regression, seed: int) -> dict:
        fit = bh.regress(**scenario.simulate(seed), **options, progress=False)
        return scenario.score(fit, 0.95) | {"converged": fit.converged}

    tasks = (Task(functools.partial(job, *one), lambda score, _: score) for one in replicates.values())
    scores = dict(fit_each(tasks))
    for score in scores.values():
        if isinstance(score, bh.FailedFit):
            raise score.error
    return pd.DataFrame([scores[i] for i in range(len(scores))], list(replicates))


def ratio_of_means(scores: pd.DataFrame, top: str, bottom: str) -> str:
    """The geometric mean over the cells of the ratio of mean errors, with its paired standard error."""
    cells = scores.groupby("cell")
    ratio = np.exp(np.log(cells[top].mean() / cells[bottom].mean()).mean())
    influence = scores[top] / cells[top].transform("mean") - scores[bottom] / cells[bottom].transform("mean")
    se = ratio * np.linalg.norm(influence.groupby(scores["cell"]).sem()) / cells.ngroups
    return f"{ratio:.2f} ± {se:.2f}"


def summary(scores: pd.DataFrame) -> list[str]:
    pairs, cells = (("ours", "large"), ("ours", "default"), ("even", "large")), scores.groupby("cell")
    texts = [ratio_of_means(scores, *pair) for pair in pairs]
    medians = np.exp(np.log(cells["ours"].median() / cells["large"].median()).mean())
    return [*texts, f"{medians:.2f}", f"{scores['coverage'].mean():.1%}"]


def beside_normal(replicates: dict[str, tuple[Regression, int]], labels: pd.DataFrame) -> None:
    default, normal = our_scores(replicates), our_scores(replicates, errors="normal")
    scores = labels.assign(default=default["sigma_kl"], normal=normal["sigma_kl"])
    table = Table("Truth", "Error of the default, over normal's", "Default's coverage", "Normal's coverage")
    for truth, part in (*scores.groupby("truth", sort=False), ("**All**", scores)):
        covered = (f"{side['band_coverage'][part.index].mean():.1%}" for side in (default, normal))
        table.row(truth, ratio_of_means(part, "default", "normal"), *covered)


def plot(scores: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    means = scores.groupby(["n", "truth", "cell"], sort=False)[list(METHODS)].mean()
    ratios = np.exp(np.log(means.div(means["large"], axis=0)).groupby(["n", "truth"], sort=False).mean())
    figure = Figure((8, 4), layout="constrained")
    sizes = scores["n"].unique()
    for ax, n in zip(figure.subplots(1, len(sizes), sharex=True, sharey=True), sizes, strict=True):
        ax.axvline(1, color="#999999")
        for method, colour in (("default", "#999999"), ("even", "#E69F00"), ("ours", "#0072B2")):
            ax.plot(ratios.loc[n, method], ratios.loc[n].index, "o", color=colour, label=METHODS[method])
        ax.set(xscale="log", title=f"n = {n:,}", xlabel="error over that of mgcv with k=30")
        ax.set_xticks(ticks := [0.25, 0.5, 1, 2, 4, 8], map(str, ticks))
        ax.minorticks_off()
        ax.grid(alpha=0.3)
    ax.invert_yaxis()
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, [text.strip("`") for text in labels], loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truths", nargs="*", default=list(SIGMAS))
    parser.add_argument(
        "--out", type=Path, default=Path("sigma_curve"), help="a folder for scores.csv and the plot"
    )
    parser.add_argument("--replicates", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--errors")
    parser.add_argument("--beside-normal", action="store_true")
    options = parser.parse_args()
    replicates, labels = {}, {}
    for truth, law, n in itertools.product(options.truths, ("uniform", "skewed"), (300, 3000)):
        for number in range(options.replicates):
            name = f"{truth}-{law}-{n}-{options.seed}-{number}"
            replicates[name] = Regression(truth, n, law), dataset_seed(0, name)
            labels[name] = {"truth": truth, "covariates": law, "n": n, "cell": f"{truth}-{law}-{n}"}
    scores = pd.DataFrame.from_dict(labels, "index")
    if options.beside_normal:
        return beside_normal(replicates, scores)
    scores = scores.join(mgcv_errors(replicates, options.rscript, options.out / "mgcv"))
    ours = our_scores(replicates, errors=options.errors)
    scores["ours"], scores["coverage"] = ours["sigma_kl"], ours["band_coverage"]
    scores["even"] = our_scores(replicates, errors=options.errors, prior=bh.AdaptiveSpline(shapes=False))[
        "sigma_kl"
    ]
    scores.to_csv(options.out / "scores.csv")
    plot(scores, options.out / "sigma_curve.png")

    table = Table(
        "Truth",
        "Over mgcv, k=30",
        "Over mgcv's default",
        "`shapes=False`, over k=30",
        "Medians, over k=30",
        "Coverage",
    )
    for column, style in (("truth", "{}"), ("n", "n = {:,}"), ("covariates", "{} covariates")):
        for value, part in scores.groupby(column, sort=False):
            table.row(style.format(value), *summary(part))
    table.row("**All**", *summary(scores))
    print(f"\n{ours['converged'].sum()} of {len(ours)} fits converged.")


if __name__ == "__main__":
    main()
