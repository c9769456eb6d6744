"""Any image or series, a volume at a time and with its values as they are, for `mrseg warp`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from mrseg.io.nifti.formats import Image, Stored, reading
from mrseg.io.nifti.geometry import Placement
from mrseg.io.nifti.read import ALIGNED
from mrseg.io.nifti.write import fresh_header


def volumes(stored: Stored) -> Iterator[np.ndarray]:
    """In the file's axis order and type, or as float32 if its header scales them."""
    with reading(stored.label):
        for raw in stored.series():
            if (stored.slope, stored.intercept) != (1, 0):
                yield (raw * np.float64(stored.slope) + stored.intercept).astype(np.float32)
            else:
                kinds: dict[str, Any] = {"?": np.uint8, "e": np.float32}  # NIfTI lacks these
                yield raw.astype(kinds.get(raw.dtype.char, raw.dtype.newbyteorder("=")), copy=False)


def moved_header(
    stored: Stored, dtype: np.dtype, shape: tuple[int, ...], placement: Placement
) -> Any:
    """A fresh header for an image on another grid. A series keeps its timing, and nothing else."""
    further, code = stored.further_axes[:1], 0 if placement.forms else ALIGNED
    header = fresh_header((*shape, *further), dtype, placement.affine, code, placement.forms)
    if further and isinstance(stored.header, nib.Nifti1Header):
        header["pixdim"][4] = stored.header["pixdim"][4]
        header["toffset"] = stored.header["toffset"]
        header["xyzt_units"] |= int(stored.header["xyzt_units"]) & 0o70
    elif further and isinstance(stored.header, nib.freesurfer.mghformat.MGHHeader):
        whole: Any = stored
        if not stored.header["tr"] and Path(stored.label).is_file():  # it is in the file's footer
            with reading(stored.label):
                whole = nib.load(stored.label)
        header["pixdim"][4] = whole.header["tr"]
        header.set_xyzt_units("mm", "msec")
    elif further and isinstance(stored.header, nib.AnalyzeHeader):
        header["pixdim"][4] = stored.header["pixdim"][4]
    return header


def in_memory(header: Any, series: Iterable[np.ndarray]) -> Image:
    shape = header.get_data_shape()
    data = np.empty(shape, header.get_data_dtype(), order="F")
    frames = data.reshape((*shape[:3], -1), order="F")
    for index, volume in enumerate(series):
        frames[..., index] = volume
    return nib.Nifti1Image(data, header.get_best_affine(), header)
