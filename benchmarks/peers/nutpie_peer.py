"""nutpie on a PyMC model with the basis, levels and prior that NumPyro is given."""

import sys
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

import bhsplines as bh
from benchmarks import numpyro_peer
from benchmarks.cases import CASES
from benchmarks.common import CHAINS, DRAWS
from benchmarks.peers.forms import FORMS, in_better_form
from benchmarks.peers.job import Job, write_runs

# With the cutoff near 1, the low-rank mass matrix is all but dense. On the benchmark's rows that gives
# about ten times the ESS/s of the default diagonal one. The Numba backend beats the JAX one.
SETTINGS = {"low_rank_modified_mass_matrix": True, "mass_matrix_eigval_cutoff": 1.1, "tune": 400}


def model(layout: numpyro_peer.Layout, data: numpyro_peer.Data, size: int) -> pm.Model:
    """`numpyro_peer.potential` for the default prior, over the same vector of parameters."""
    with pm.Model() as built:
        x = pm.Flat("x", shape=size)
        centred = pm.Data("centred", 1.0)  # or 0; as data, so that one compilation serves both forms
        root, target, p = data.linear_prior.root, data.linear_prior.target, len(data.linear)
        linear, start = x[: len(target)], len(target)
        log_prior = -pt.sum((np.diag(root) * linear - target) ** 2) / 2
        sides = [linear[:p] @ data.linear, linear[p]]
        for i, (term, basis) in enumerate(zip(data.terms, data.bases, strict=True)):
            v, log_scale = x[start : start + len(basis)], x[start + len(basis)]
            start += len(basis) + 1
            scale = pt.exp(log_scale)
            log_prior += pm.logp(pm.HalfCauchy.dist(term.scale.scale), scale) + log_scale
            log_prior -= pt.sum((v / scale**centred) ** 2) / 2 + centred * len(basis) * log_scale
            v = v * scale ** (1 - centred)
            sides[i >= layout.mean_terms] += v @ basis
        # Written out, because pm.Normal would take the log of exp(eta) and check every sigma.
        square = (data.y - sides[0]) ** 2 * pt.exp(-2 * sides[1])
        if layout.student:
            df = pt.exp(linear[-1])
            constant = len(data.y) * pm.logp(pm.StudentT.dist(df), 0.0)
            fit = constant - (df + 1) / 2 * pt.sum(pt.log1p(square / df))
        else:
            fit = -pt.sum(square) / 2
        pm.Potential("posterior", log_prior + fit - pt.sum(sides[1]))
    return built


def main(folder: Path) -> None:
    job = Job.read(folder)
    case = CASES[job.case]
    _, layout, data, start = numpyro_peer.prepare(case, job.data, job.levels, True)
    compiled = nutpie.compile_pymc_model(model(layout, data, len(start)))

    def fit(centred: bool, seed: int) -> np.ndarray:
        """The whole call, as for NumPyro."""
        problem, layout, data, _ = numpyro_peer.prepare(case, job.data, job.levels, centred)
        trace = nutpie.sample(
            compiled.with_data(centred=float(centred)),
            draws=DRAWS,
            chains=CHAINS,
            cores=job.cores,
            seed=seed,
            save_warmup=False,
            progress_bar=False,
            **SETTINGS,
        )
        quantities = numpyro_peer.monitored(problem, layout, data, trace.posterior["x"].values, job.probes)
        bh.samplers.diagnose(quantities)
        return quantities

    write_runs(folder, in_better_form(fit, FORMS, job.repeats, job.seconds)[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
