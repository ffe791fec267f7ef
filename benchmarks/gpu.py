"""The GPU's tests, and then its benchmarks beside NumPyro on the same GPU."""

import subprocess
import sys

STEPS = [
    ["pytest", "-q", "tests/test_gpu.py"],
    [
        "benchmarks.speed",
        "s-1k",
        "s-100k",
        "four-20k",
        "student-10k",
        "--repeats",
        "3",
        "--peer-seconds",
        "10",
    ],
    ["benchmarks.batch", "--datasets", "10000", "--peer", "1024"],
    ["benchmarks.devices"],
]


def main() -> None:
    # Asked in another process, because JAX keeps most of a GPU's memory once it has used it.
    if subprocess.call(
        [sys.executable, "-c", "import jax; raise SystemExit(jax.default_backend() != 'gpu')"]
    ):
        raise SystemExit('JAX finds no GPU. Install the extra with: pip install ".[cuda]"')
    for step in STEPS:
        subprocess.run([sys.executable, "-m", *step], check=True)


if __name__ == "__main__":
    main()
