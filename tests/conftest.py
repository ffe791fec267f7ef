import jax
import pytest

import bhsplines as bh

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    """Float64 for tests that call the pure functions; public calls must not need it."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def engel_fit():
    return bh.regress("foodexp ~ income", bh.datasets.engel(), sigma="s(income)")
