import os
import tempfile
import warnings

import jax
import pytest

import bhsplines as bh

if "PYTEST_XDIST_WORKER" not in os.environ:
    # A run starts with an empty cache, which its workers and their child processes share.
    CACHE = tempfile.TemporaryDirectory()
    os.environ["BHSPLINES_CACHE"] = CACHE.name
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    """Float64 for tests that call the pure functions; public calls must not need it."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def engel_fit():
    with warnings.catch_warnings(action="ignore", category=bh.DataWarning):  # of Engel's row order
        return bh.regress("foodexp ~ income", bh.datasets.engel(), sigma="s(income)")


@pytest.fixture
def whitened(monkeypatch):
    """Give every joint posterior to the sampler in whitened coordinates."""
    monkeypatch.setattr("bhsplines.regression.exact._suits_one_block", lambda *given: False)
