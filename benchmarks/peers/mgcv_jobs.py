"""The real jobs as mgcv's `gaulss` is given them."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.jobs import Job

# mgcv has no default for sigma. Where a job leaves it out, mgcv gets what bhsplines 0.2.0 chose, which has
# fewer terms than today's default: it leaves out every factor that has a small category.
SIGMAS = {
    "petersen": "s(x)",
    "grunfeld": "s(value) + s(capital) + C(firm)",
    "wagepan": "s(educ) + s(exper) + s(expersq) + black + hisp + married + union + C(year)",
    "wagepan_within": "s(expersq) + married + union + C(year)",
    "produc": "s(log(pcap)) + s(log(pc)) + s(log(emp)) + s(unemp) + C(year)",
    "intdef": "s(inflation) + deficit",
    "electricity": "s(Temperature) + WorkDay",
    "jtrain2": "s(age) + s(educ) + s(re74) + s(re75) + train + black + hisp + married",
    "ames": "s(log(Gr_Liv_Area)) + s(log(Lot_Area)) + s(Year_Built) + s(Year_Remod_Add) + s(Total_Bsmt_SF)"
    " + s(Garage_Area) + Wood_Deck_SF + Full_Bath + Fireplaces + Bldg_Type + Central_Air",
    "nhanes": "s(age) + sex",
}


def seconds(rscript: str, job: Job) -> float:
    """The time of one point fit in an R process that has already loaded mgcv and the data."""
    # In mgcv, a smooth by a factor does not bring the factor's own effect with it.
    mean = job.formula.replace("s(age, by=sex)", "sex + s(age, by=sex)")
    sigma = job.sigma or SIGMAS[job.name]
    for name in job.data.select_dtypes("number"):  # mgcv refuses more basis functions than values
        if (count := job.data[name].nunique()) < 10:
            sigma = sigma.replace(f"s({name})", f"s({name}, k={count})")
    formulas = (text.replace("C(", "factor(") for text in (mean, sigma))
    with tempfile.TemporaryDirectory() as folder:
        job.data.to_csv(path := Path(folder) / "data.csv", index=False)
        script = Path(__file__).with_name("gaulss_job.R")
        return float(subprocess.check_output([rscript, script, path, *formulas]))
