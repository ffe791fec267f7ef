"""The NumPyro peer, unchanged, in an environment with another JAX."""

import sys
from pathlib import Path

from benchmarks import numpyro_peer
from benchmarks.cases import CASES
from benchmarks.peers.forms import FORMS, in_better_form
from benchmarks.peers.job import Job, write_runs


def main(folder: Path) -> None:
    job = Job.read(folder)

    def fit(centred, seed):
        return numpyro_peer.fit(CASES[job.case], job.data, job.levels, centred, job.probes, seed)

    write_runs(folder, in_better_form(fit, {job.form: FORMS[job.form]}, job.repeats, job.seconds)[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
