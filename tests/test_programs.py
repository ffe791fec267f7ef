"""Compiled programs, and their cache on disk."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import bhsplines as bh
from bhsplines.runtime import cache, programs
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
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * next(tmp_path.glob("programs/*")).stat().st_size)
    for size in range(4, 9):
        distance(size)
    assert 1 <= len(list(tmp_path.glob("programs/*"))) <= 2


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
@pytest.mark.parametrize("pattern", ["own", "own/programs", "own/programs/*"])
def test_what_others_can_write_is_not_read(compiled, tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("BHSPLINES_CACHE", str(tmp_path / "own"))
    assert distance() == distance() and len(compiled) == 1
    next(tmp_path.glob(pattern)).chmod(0o777)
    assert distance() == 5 and len(compiled) == 2


def users_function(*arrays):
    return bh.d2(*arrays)


@pytest.mark.parametrize("module", ["analysis", "bhsplines_extras", "blackjax_study.kernels"])
def test_code_that_the_key_does_not_cover_is_not_cached(compiled, tmp_path, monkeypatch, module):
    monkeypatch.setattr(users_function, "__module__", module)
    assert distance(fn=users_function) == 5
    assert not list(tmp_path.iterdir())


def test_a_process_whose_source_changes_under_it_leaves_no_stale_program(tmp_path):
    shutil.copytree(Path(bh.__file__).parent, tmp_path / "bhsplines")
    script = """
import pathlib, sys, numpy as np
from bhsplines.studies import distances
if sys.argv[1:]:
    with open(distances.__file__, "a") as file:
        file.write("\\ndef d2(*arrays):\\n    return arrays[1] + 2\\n")
from bhsplines.runtime.backend import Backend
print(float(Backend.default().call(distances.d2, np.full(3, 3.0), 5.0, 0.0, 1.0)))
"""
    options = {"cwd": tmp_path, "env": os.environ | {"BHSPLINES_CACHE": str(tmp_path / "cache")}}
    runs = [
        subprocess.check_output([sys.executable, "-c", script, *edit], **options) for edit in (["edit"], [])
    ]
    assert list(map(float, runs)) == [5, 7]


def row_norms(rows, matrix):
    return jax.vmap(lambda row: ((matrix @ row) ** 2).sum())(rows)


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize("over_chains", [False, True])
def test_no_compiled_path_has_the_wrong_sums_of_jaxlib_0_10_2(x64, over_chains):
    """Plain `jit` gets thousands of these rows wrong there: https://github.com/jax-ml/jax/issues/39103."""
    rng = np.random.default_rng(0)
    dtype, shapes = np.dtype("float64" if x64 else "float32"), ((2,) * over_chains + (40_000, 3), (3, 3))
    rows, matrix = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    structure, inputs = jax.tree.structure((0, 0)), tuple((shape, dtype) for shape in shapes)
    signature = programs.Signature(row_norms, structure, inputs, jax.devices("cpu")[0], x64, over_chains)
    with jax.enable_x64(x64):
        found = programs.program(signature)(rows, matrix)
    expected = ((rows @ matrix.T) ** 2).sum(-1)
    np.testing.assert_allclose(np.ravel(found), expected.ravel(), rtol=1e-3)


def test_blackjax_is_imported_late_and_outside_any_trace():
    script = """
import sys, jax, bhsplines as bh
from bhsplines.runtime.threads import library
assert bh.regress and "blackjax" not in sys.modules
assert not jax.make_jaxpr(lambda x: library("blackjax") and x)(1.0).eqns
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("name", "value"), [("jax_disable_jit", True), ("jax_transfer_guard", "disallow")])
def test_the_callers_debugging_settings_do_not_reach_a_program(compiled, name, value):
    before = jax.config.values[name]
    jax.config.update(name, value)  # for every thread, unlike the context managers
    try:
        assert distance() == 5
    finally:
        jax.config.update(name, before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_in_a_forked_worker_says_to_spawn():
    distance()
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(bh.regress, ("foodexp ~ income", bh.datasets.engel())).get(60)
