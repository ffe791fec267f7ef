"""The cache of compiled programs on disk."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import bhsplines as bh
from bhsplines.runtime import programs
from bhsplines.runtime.backend import Backend
from bhsplines.studies.distances import d2


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The list of compilations, with an empty cache on disk and none in memory."""
    if jax.config.jax_compilation_cache_dir:
        pytest.skip("JAX's own cache is in use")
    seen, compile_one = [], programs._compile
    monkeypatch.setenv("BHSPLINES_CACHE", str(tmp_path))
    monkeypatch.setattr(programs, "_slot", lambda signature: programs._Slot())
    monkeypatch.setattr(
        programs, "_compile", lambda signature: seen.append(signature) or compile_one(signature)
    )
    return seen


def distance(size=3, fn=d2):
    return float(Backend.default().call(fn, np.full(size, 3.0), 5.0, 0.0, 1.0))


def test_a_program_is_loaded_not_compiled_again(compiled):
    assert [distance(), distance(), distance(4)] == [5, 5, 5]
    assert len(compiled) == 2


def test_a_corrupt_entry_is_replaced(compiled, tmp_path):
    distance()
    (entry,) = tmp_path.glob("programs/*")
    entry.write_bytes(entry.read_bytes()[:-9] + b"corrupted")
    assert [distance(), distance()] == [5, 5]
    assert len(compiled) == 2


def test_an_unwritable_cache_and_no_cache_only_cost_time(compiled, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.chdir(tmp_path)
    for place in (tmp_path / "file" / "below", "off"):
        monkeypatch.setenv("BHSPLINES_CACHE", str(place))
        assert [distance(), distance()] == [5, 5]
    assert len(compiled) == 4 and [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_cache_is_bounded(compiled, tmp_path, monkeypatch):
    distance()
    monkeypatch.setattr(programs, "MAX_BYTES", 2.5 * next(tmp_path.glob("programs/*")).stat().st_size)
    for size in range(4, 9):
        distance(size)
    assert 1 <= len(list(tmp_path.glob("programs/*"))) <= 2


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_folder_that_others_can_write_is_not_read(compiled, tmp_path):
    distance()
    (tmp_path / "programs").chmod(0o777)
    assert distance() == 5 and len(compiled) == 2


def users_function(*arrays):
    return bh.d2(*arrays)


def test_code_that_the_key_does_not_cover_is_not_cached(compiled, tmp_path):
    assert distance(fn=users_function) == 5
    assert not list(tmp_path.iterdir())


def test_blackjax_is_imported_late_and_outside_any_trace():
    script = """
import sys, jax, bhsplines as bh
from bhsplines.runtime.threads import library
assert bh.regress and "blackjax" not in sys.modules
assert not jax.make_jaxpr(lambda x: library("blackjax") and x)(1.0).eqns
"""
    subprocess.run([sys.executable, "-c", script], check=True)
