import dataclasses
import datetime
import json
import os
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
from made_up_fits import made_up_fit, table

import bhsplines as bh
from bhsplines.priors import Bounded, ShiftedExp
from bhsplines.results import storage, storage_codec

KEPT = Path(__file__).parent / "data" / "fits"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    made_up_fit("y ~ a", table(), sigma="s(a)").save(path)
    return path


def test_a_loaded_fit_is_the_fit(engel_fit, tmp_path):
    engel_fit.save(tmp_path / "new" / "fit.nc")
    loaded = bh.load(tmp_path / "new" / "fit.nc")
    assert repr(loaded) == repr(engel_fit)
    assert loaded.posterior.identical(engel_fit.posterior)
    assert loaded.predict().equals(engel_fit.predict())
    assert loaded.diagnostics().equals(engel_fit.diagnostics())
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["fit.nc"]


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("y ~ C(k) * flag + g + poly(a, 2)", {"sigma": "C(k) + s(b, by=flag)", "student": True}),
        ("log(w) ~ s(day) + scale(wait)", {"sigma": "te(a, b, c)", "link": Bounded(0.1, 3.0, "probit")}),
        ("y ~ 0 + s(a, period=1)", {"sigma": "1", "weights": "w", "link": ShiftedExp(0.1, 1.0)}),
        ("y ~ 1", {"sigma": "1"}),
    ],
)
def test_every_part_of_a_model_survives(formula, arguments, tmp_path):
    fit = made_up_fit(formula, table(), **arguments)
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.data, fit.data)
    assert loaded.predict(table()).equals(fit.predict(table()))
    assert (loaded.log_predictive() == fit.log_predictive()).all()
    assert loaded._repr_html_() == fit._repr_html_()


def test_odd_names_survive(tmp_path):
    data = table().rename(columns={"y": "€/m²", "a": "../a"})
    data["g"] = data["g"].replace({"south": "a/b\0c", "west": "東"})
    fit = made_up_fit("`€/m²` ~ `../a` + g", data, sigma="s(`../a`, by=g)")
    fit.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").summary().equals(fit.summary())


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 0, -4, name="row"),
        pd.Index([5, 5, -1]),
        pd.Index(["a", "é", None], name=3),
        pd.Index([1, "b", (2, "c")], tupleize_cols=False),
        pd.date_range("2024-03-30", periods=3, tz="Europe/Brussels"),
        pd.date_range("2024-03-30", periods=3, tz=datetime.timezone(datetime.timedelta(hours=-3))),
        pd.period_range("2024Q1", periods=3, freq="Q"),
        pd.to_timedelta([1, 2, None], "h"),
        pd.interval_range(0, 3),
        pd.CategoricalIndex([3, 1, 3], [3, 2, 1], ordered=True),
        pd.CategoricalIndex([True, False, True]),
        pd.CategoricalIndex(pd.cut([1, 2, 3], 2)),
        pd.MultiIndex.from_arrays([["a", "a", "b"], pd.date_range("2020", periods=3)], names=["shop", None]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_index_and_column_survive(index):
    frame = pd.DataFrame({"x": [1.5, np.inf, np.nan], "same": index.get_level_values(0)}, index)
    restored = storage_codec.unpack(storage_codec.pack(frame))
    pd.testing.assert_frame_equal(restored, frame, check_freq=False)


@pytest.mark.parametrize("name", ["engel_v1", "terms_v1", "blur_v1", "robust_v2"])
def test_kept_files_still_predict_the_same(name):
    fit, expected = bh.load(KEPT / f"{name}.nc"), pd.read_csv(KEPT / f"{name}.csv")
    predicted = fit.predict(KEPT / f"{name}.csv")
    np.testing.assert_allclose(predicted.iloc[:, :6], expected[predicted.columns[:6]], rtol=1e-10)
    # The ends of a new row's interval are solved for in single precision.
    np.testing.assert_allclose(predicted.iloc[:, 6:], expected[predicted.columns[6:]], rtol=1e-4)
    assert fit.design.formula in repr(fit)


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
@pytest.mark.parametrize("name", ["engel_v1", "terms_v1", "blur_v1"])
def test_files_of_version_1_give_the_answers_of_their_release(name, tmp_path):
    bh.load(KEPT / f"{name}.nc").save(tmp_path / "again.nc")
    for fit in (bh.load(KEPT / f"{name}.nc"), bh.load(tmp_path / "again.nc")):
        check = fit.check()
        answers = {
            "summary": lambda fit: fit.summary().to_numpy().ravel(),
            "log_predictive": lambda fit: fit.log_predictive()[:5],
            "residuals": lambda fit: fit.residuals()[:5],
            "simulate": lambda fit: fit.simulate(size=2)[:, :3].ravel(),
            "checks": lambda fit, c=check: [
                *c.heteroskedasticity.p_value,
                c.skew,
                c.kurtosis,
                *c.coefficients.least_squares.dropna(),
            ],
            "converged": lambda fit: [fit.converged],
            "loo": lambda fit: [fit.loo().elpd],
        }
        for key, expected in json.loads((KEPT / "answers_v1.json").read_text())[name].items():
            # Rounding decides which of the two rows beside the median has the lower rank in a test.
            tolerance = 1e-2 if key == "checks" else 1e-7
            np.testing.assert_allclose(answers[key](fit), expected, rtol=tolerance, err_msg=key)
        assert fit.sampler.empty and "sample_stats" not in fit.to_arviz(False)


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
def test_a_robust_fit_of_version_2_keeps_its_law_and_its_wild_row():
    fit, expected = bh.load(KEPT / "robust_v2.nc"), pd.read_csv(KEPT / "robust_v2.csv")
    np.testing.assert_allclose(fit.log_predictive(expected), expected["log_predictive"], rtol=1e-7)
    np.testing.assert_allclose(fit.loo().pointwise["elpd"][:5], expected["loo"], rtol=1e-7)
    assert np.flatnonzero(fit.left_out.is_wild).tolist() == [7]
    assert set(fit.sampler["block"]) == {"sigma", "mean"}


def test_a_file_names_no_module(saved):
    with h5py.File(saved) as file:
        document = file["bhsplines/document"][...].tobytes().decode()
    assert json.loads(document)["kind"] == "regression_fit"
    assert "bhsplines" not in document


def test_what_is_not_a_whole_fit_is_refused(saved, tmp_path):
    whole = saved.read_bytes()
    with h5py.File(saved) as file:
        at = file["bhsplines/fit.draws.mean.linear"].id.get_chunk_info(0).byte_offset + 20
    xarray.Dataset({"x": ("i", [1, 2])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    cases = [
        (b"", "is empty"),
        (b"x,y\n1,2\n", "not a netCDF"),
        ((tmp_path / "other.nc").read_bytes(), "not a fit saved by bhsplines"),
        *((whole[:size], "truncated") for size in (8, 500, len(whole) // 2, len(whole) - 1)),
        (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "damaged"),
    ]
    for content, message in cases:
        (tmp_path / "fit.nc").write_bytes(content)
        with pytest.raises(bh.InputError, match=message):
            bh.load(tmp_path / "fit.nc")
    (tmp_path / "fit.nc").write_bytes(whole)
    assert bh.load(tmp_path).summary().equals(bh.load(saved).summary())
    (empty := tmp_path / "empty").mkdir()
    for path, message in ((tmp_path / "absent.nc", "No such file"), (empty, "Cannot read"), (3, "path")):
        with pytest.raises(bh.InputError, match=message):
            bh.load(path)


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 3)
        bh.load(saved).save(tmp_path / "newer.nc")
    with pytest.raises(bh.InputError, match=r"format version 3.*Upgrade"):
        bh.load(tmp_path / "newer.nc")
    monkeypatch.delitem(storage_codec.KINDS, "spline_basis")
    with pytest.raises(bh.InputError, match=r"'spline_basis'.*Upgrade"):
        bh.load(saved)


def test_a_saved_formula_is_checked_again(saved, tmp_path):
    fit = bh.load(saved)
    design = dataclasses.replace(fit.design, formula="y ~ eval(a)")
    dataclasses.replace(fit, design=design).save(tmp_path / "fit.nc")
    with pytest.raises(bh.InputError, match=r"Cannot use 'eval\(a\)'"):
        bh.load(tmp_path / "fit.nc")


def test_saving_replaces_a_file_only_when_asked_and_only_whole(saved, tmp_path, monkeypatch):
    fit, path = bh.load(saved), tmp_path / "fit.nc"
    path.write_text("earlier")
    with pytest.raises(bh.InputError, match="already exists"):
        fit.save(path)

    def interrupted(temporary, content):
        temporary.write_text("half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "write_bytes", interrupted)
        fit.save(path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"
    fit.save(path, overwrite=True)
    assert bh.load(path).summary().equals(fit.summary())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_write_that_fails_is_an_error_and_not_a_crash(saved, tmp_path):
    script = """
import gc, os, resource, sys, bhsplines as bh
fit, size = bh.load(sys.argv[1]), os.path.getsize(sys.argv[1])
for limit in (100, size // 3, size - 1):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, size))
    try:
        fit.save(sys.argv[2], overwrite=True)
    except bh.InputError as error:
        print(error)
    gc.collect()
"""
    (path := tmp_path / "fit.nc").write_text("earlier")
    done = subprocess.run([sys.executable, "-B", "-c", script, saved, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("File too large")) == (0, 3)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_an_unwritable_folder_is_tried_once(saved, tmp_path, monkeypatch):
    """Windows calls every folder writable, and `tempfile` then tries one name after another."""
    fit, tries = bh.load(saved), []

    def refuse(path, *_, **__):
        tries.append(path)
        assert len(tries) == 1
        raise PermissionError(13, "Access is denied")

    with monkeypatch.context() as patch, pytest.raises(bh.InputError, match="Access is denied"):
        patch.setattr(os, "open", refuse)
        patch.setattr(os, "mkdir", refuse)
        patch.setattr(tempfile, "_os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
        fit.save(tmp_path / "fit.nc")


def test_arviz_agrees_with_the_fit(engel_fit, tmp_path):
    from arviz_stats.base import array_stats

    data = engel_fit.to_arviz()
    ess = array_stats.ess(data["posterior"]["beta"].to_numpy(), chain_axis=0, draw_axis=1)
    np.testing.assert_allclose(ess, engel_fit.summary()["ess"], rtol=0.02)
    assert data["log_likelihood"]["y"].dims == ("chain", "draw", "row")
    assert (data["log_likelihood"]["y"].to_numpy() == engel_fit.log_likelihood()).all()
    assert (data["observed_data"]["y"].to_numpy() == bh.datasets.engel()["foodexp"]).all()
    engel_fit.save(tmp_path / "fit.nc")
    with xarray.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert tree["posterior"].to_dataset().equals(engel_fit.posterior)


@pytest.mark.parametrize(("formula", "sigma"), [("y ~ a", "1"), ("y ~ 0 + s(a)", "1")])
def test_arviz_is_given_no_empty_variable(formula, sigma):
    posterior = made_up_fit(formula, table(), sigma=sigma).to_arviz(False)["posterior"]
    assert posterior.data_vars and all(posterior.sizes.values())


def test_a_huge_log_likelihood_is_left_out_unless_asked_for(saved, monkeypatch):
    monkeypatch.setattr(storage, "LOG_LIKELIHOOD_VALUES", 100)
    with pytest.warns(bh.DataWarning, match="left out"):
        assert "log_likelihood" not in bh.load(saved).to_arviz()
    assert "log_likelihood" in bh.load(saved).to_arviz(log_likelihood=True)
