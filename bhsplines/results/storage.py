"""A fit as one netCDF file in ArviZ's layout. docs/development.md describes the format."""

import importlib.metadata
import importlib.util
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import bhsplines
from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.results import storage_codec
from bhsplines.results.output import PathLike, as_path, atomic_file, printable
from bhsplines.results.storage_codec import FORMAT_VERSION

if TYPE_CHECKING:
    import xarray

GROUP = "bhsplines"
LOG_LIKELIHOOD_VALUES = 50_000_000  # draws x rows that `to_arviz` computes unasked: 400 MB
_VERSION_ATTRIBUTE = "bhsplines_format_version"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Observed(NamedTuple):
    """A model's response, for ArviZ."""

    name: str
    y: np.ndarray
    log_likelihood: Callable[[], np.ndarray]  # (chain, draw, row)


def to_arviz(tree: "xarray.DataTree") -> Any:
    """The groups in the container that the installed ArviZ takes."""
    if importlib.util.find_spec("arviz") and importlib.metadata.version("arviz").startswith("0."):
        import arviz  # before 1.0, which needs Python 3.12, it refuses a DataTree

        return arviz.InferenceData.from_datatree(tree)
    return tree


def arviz_groups(
    posterior: "xarray.Dataset",
    stats: dict[str, np.ndarray],
    observed: Observed | None,
    log_likelihood: bool | None,
) -> "xarray.DataTree":
    """The groups `posterior`, `sample_stats` and, for a regression, `observed_data` and `log_likelihood`."""
    import xarray

    source = {"inference_library": "bhsplines", "inference_library_version": bhsplines.__version__}
    # ArviZ's plots fail on a variable with no entries, as `level` is where no term is smooth.
    empty = [name for name, size in posterior.sizes.items() if size == 0]
    groups = {"posterior": posterior.drop_dims(empty).assign_attrs(source)}
    by_draw = {name: posterior[name] for name in ("chain", "draw")}
    if stats:
        groups["sample_stats"] = xarray.Dataset(
            {name: (tuple(by_draw), a) for name, a in stats.items()}, by_draw
        )
    if observed is not None:
        # The response is "y" whatever its column is called: netCDF allows only some names.
        y = observed.y
        rows = {"row": np.arange(len(y))}
        name = {"long_name": printable(observed.name)}
        groups["observed_data"] = xarray.Dataset({"y": ("row", y, name)}, rows)
        values = math.prod(map(len, by_draw.values())) * len(y)
        if log_likelihood is None and values > LOG_LIKELIHOOD_VALUES:
            warn(
                f"The log-likelihood would take {8e-9 * values:.1f} GB and is left out. "
                "Use fit.loo(), or ask for it with to_arviz(log_likelihood=True).",
                DataWarning,
            )
        elif log_likelihood is None or log_likelihood:
            pointwise = {"y": ((*by_draw, "row"), observed.log_likelihood())}
            groups["log_likelihood"] = xarray.Dataset(pointwise, by_draw | rows)
    return xarray.DataTree.from_dict(groups)


def save(fit: Any, path: PathLike, overwrite: bool) -> None:
    """Write `file_of(fit)`, whole or not at all."""
    with atomic_file(path, overwrite) as temporary:
        temporary.write_bytes(file_of(fit))


def file_of(fit: Any) -> bytes:
    """The ArviZ groups, and beside them everything that `load` needs.

    The file is made in memory: after a write of its own has failed, as on a full disk, HDF5 crashes Python.
    """
    import xarray

    tree = fit._groups(log_likelihood=False)
    posterior = tree["posterior"].to_dataset()
    labels = {
        name: np.array([printable(label) for label in values.to_numpy()], str)
        for name, values in posterior.coords.items()
        if values.dtype.kind in "OU"
    }
    tree["posterior"] = posterior.assign_coords(labels)
    arrays = storage_codec.pack(fit)
    tree[GROUP] = xarray.Dataset(
        {name: ([f"{name}.dim{i}" for i in range(a.ndim)], a) for name, a in arrays.items()}
    )
    tree.attrs[_VERSION_ATTRIBUTE] = FORMAT_VERSION
    encoding = {f"/{GROUP}": {name: _encoding(array) for name, array in arrays.items()}}
    return bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))


def load(path: PathLike) -> Any:
    """Restore a fit that `fit.save(path)` wrote, or the one in a folder that the shell's `--out` wrote.

    Nothing is sampled or learnt again, and nothing in the file is run as code.

    Raises
    ------
    InputError
        If the file is missing, damaged, not a saved fit, or from a newer release.

    Examples
    --------
    >>> import tempfile
    >>> import bhsplines as bh
    >>> fit = bh.regress("foodexp ~ income", bh.datasets.engel(), sigma="s(income)")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/engel.nc")
    ...     bh.load(f"{folder}/engel.nc").summary().equals(fit.summary())
    True
    """
    path = as_path(path)
    try:
        path = path / "fit.nc" if path.is_dir() else path
        with path.open("rb") as file:
            signature = file.read(len(_HDF5_SIGNATURE))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    foreign = f"{path} is not a fit saved by bhsplines"
    if signature != _HDF5_SIGNATURE:
        raise InputError(f"{foreign}: it is {'not a netCDF-4 file' if signature else 'empty'}.")

    import h5py  # netCDF-4 is HDF5, and only plain arrays are needed

    try:
        with h5py.File(path, "r") as file:
            if _VERSION_ATTRIBUTE not in file.attrs:
                raise InputError(f"{foreign}: it has no format version. Write fits with fit.save(path).")
            if (version := np.asarray(file.attrs[_VERSION_ATTRIBUTE]).item()) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and bhsplines {bhsplines.__version__} reads up "
                    f"to version {FORMAT_VERSION}. Upgrade bhsplines."
                )
            fit = storage_codec.unpack(file[GROUP], version)
        if not hasattr(fit, "convergence"):
            raise InputError(f"{foreign}: it holds no fit.")
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is truncated or damaged, and cannot be loaded ({error}).") from error
    return fit


def _encoding(array: np.ndarray) -> dict[str, Any]:
    """A checksum on every array, so that damage shows. Draws are padded, and so worth compressing."""
    return {"_FillValue": None, "fletcher32": array.size > 0, "zlib": array.ndim > 2 < array.size}
