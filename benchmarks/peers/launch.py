"""The peers' command-line options, and the running of a peer on a job."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.cases import Case
from benchmarks.peers.job import EXTRA_COEFFICIENTS, Job, Run, read_runs

ROOT = Path(__file__).parents[2]
INTERPRETERS = {
    "newest_jax": "a Python with bhsplines, NumPyro and the newest JAX",
    "nutpie": "a Python with bhsplines, nutpie and PyMC",
    "liesel": "a Python with Liesel-GAM",
    "rscript": "an Rscript with mgcv, bamlss and gamlss",
}


class Peer(NamedTuple):
    name: str
    option: str  # the one that names its interpreter
    program: str  # a file in this folder
    our_prior: bool = False

    def run(self, interpreter: str, job: Job) -> list[Run]:
        module = ["-m", f"{__package__}.{Path(self.program).stem}"]
        program = module if self.program.endswith(".py") else [str(Path(__file__).with_name(self.program))]
        # The samplers keep a chain on every core, so more threads would only get in their way.
        threads = {} if self is GAULSS else {"OPENBLAS_NUM_THREADS": "1"}
        with tempfile.TemporaryDirectory() as folder:
            job.write(Path(folder))
            # Its messages go to stderr, which leaves stdout to the tables.
            command = [interpreter, *program, folder]
            subprocess.run(command, cwd=ROOT, env=os.environ | threads, stdout=2, check=True)
            return read_runs(Path(folder))


SAMPLERS = (
    Peer("NumPyro, newest JAX", "newest_jax", "newest_jax_peer.py", our_prior=True),
    Peer("nutpie", "nutpie", "nutpie_peer.py", our_prior=True),
    Peer("Liesel-GAM", "liesel", "liesel_peer.py"),
    Peer("bamlss", "rscript", "bamlss_peer.R"),
)
GAULSS = Peer("mgcv `gaulss`", "rscript", "gaulss_peer.R")


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("other peers", "Each runs if its interpreter is named.")
    for option, needs in INTERPRETERS.items():
        group.add_argument("--" + option.replace("_", "-"), type=_executable, metavar="PATH", help=needs)


def _executable(name: str) -> str:
    if (found := shutil.which(name)) is None:
        raise argparse.ArgumentTypeError(f"{name!r} is not an executable")
    return str(Path(found).absolute())


def named(arguments: argparse.Namespace, *peers: Peer) -> dict[Peer, str]:
    """Those of the peers whose interpreter was given, and that interpreter."""
    return {peer: interpreter for peer in peers if (interpreter := getattr(arguments, peer.option))}


def terms_of(case: Case, levels: list[tuple[int, ...]]) -> pd.DataFrame:
    """`Job.terms`, with as many coefficients as we have at these levels."""
    rows, remaining = [], iter(levels)
    for side, formula in (("mean", case.formula.split("~")[1]), ("sigma", case.sigma)):
        for term in formula.split("+"):
            sizes = [str(k + EXTRA_COEFFICIENTS) for k in next(remaining)] if "(" in term else []
            rows.append((side, " ".join(re.findall(r"x\d+", term)), " ".join(sizes)))
    return pd.DataFrame(rows, columns=["side", "covariates", "sizes"])
