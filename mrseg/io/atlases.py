"""Atlas folders, the bundled one among them. docs/atlases.md gives their format."""

from __future__ import annotations

from functools import lru_cache, partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrseg.core.atlas import Atlas, IntensityClass, Structure
from mrseg.core.threads import parallel_map
from mrseg.core.volume import Box, Grid, Volume, bounding_box
from mrseg.errors import InputError
from mrseg.io.atlas_table import ClassEntry, Table, read_table
from mrseg.io.nifti import load_volume, open_image
from mrseg.io.parcellations import load_parcellation

if TYPE_CHECKING:
    from mrseg.core.transform import Transform

_MOST_UNCOVERED = 0.05  # of the grid, where there are classes for what lies outside the brain


def _bundled(name: str) -> Path:
    return Path(str(files("mrseg_atlases"))) / name


def demo_scan() -> Path:
    """Colin27: a 1 mm T1-weighted head."""
    return _bundled("colin27") / "colin27_T1w.nii.gz"


def phantom_anatomy() -> Atlas:
    """The average brain that phantoms are made from."""
    return load_atlas(_bundled("icbm152"))


def load_atlas(folder: Path | str | None = None) -> Atlas:
    """The atlas in `folder`, or the bundled one. It is cached until one of its files changes."""
    table = read_table(_bundled("population") if folder is None else Path(folder).resolve())
    stamps = tuple(path.stat().st_mtime_ns for path in table.files.values())
    return _load(table, stamps, folder is None)


def atlas_files(folder: Path) -> dict[str, Path]:
    """All that defines an atlas, wherever it lies: the manifest, and each map by group and name."""
    return read_table(folder).files


@lru_cache(maxsize=3)
def _load(table: Table, stamps: tuple[int, ...], bundled: bool) -> Atlas:
    names, paths = zip(*table.templates, strict=True)
    images = parallel_map(_load_oriented, paths)
    grid = _load_oriented(table.grid).grid if table.grid else images[0].grid
    if not table.grid:
        for path, image in zip(paths, images, strict=True):
            _box_in(grid, path, image, cropped=False)
    loaded = parallel_map(partial(_load_class, grid=grid, cropped=bool(table.grid)), table.classes)
    maps = {entry.name: prior for entry, (prior, _) in zip(table.classes, loaded, strict=True)}
    priors = _tissue_priors(table, maps, grid)
    _check_coverage(table, priors, maps)
    for part in table.classes:
        if part.within is not None:
            maps[part.within] = np.maximum(maps[part.within] - maps[part.name], 0)
    return Atlas(
        table.space,
        grid,
        dict(zip(names, images, strict=True)),
        table.tissues,
        priors,
        tuple(
            IntensityClass(
                each.name,
                each.tissue,
                maps[each.name],
                each.gaussians,
                each.mixes,
                each.dark,
                each.variable,
            )
            for each in table.classes
        ),
        tuple(structure for _, structures in loaded for structure in structures),
        {name: load_parcellation(*files) for name, *files in table.parcellations},
        bundled,
        table.freesurfer,
        _load_prior(table.lesions, grid, bool(table.grid))[0] if table.lesions else None,
        _load_displacement(table.from_space) if table.from_space else None,
    )


def _load_displacement(paths: tuple[Path, ...]) -> Transform:
    from mrseg.core.transform import Transform  # it imports Numba

    volumes = [_load_oriented(path) for path in paths]
    for path, volume in zip(paths, volumes, strict=True):
        if volume.grid.shape != volumes[0].grid.shape or (volume.affine != volumes[0].affine).any():
            raise InputError(f"{path}: is not on the grid of {paths[0].name}; resample it")
    return Transform(
        np.eye(4), Volume(np.stack([each.data for each in volumes]), volumes[0].affine)
    )


def _load_prior(path: Path, grid: Grid, cropped: bool) -> tuple[Volume, Box]:
    volume = _load_oriented(path)
    box = _box_in(grid, path, volume, cropped)
    if volume.data.min() < -0.01 or not 0 < volume.data.max() <= 1.01:
        raise InputError(f"{path}: does not hold probabilities; scale it to lie between 0 and 1")
    return Volume(np.ascontiguousarray(volume.data.clip(0, 1)), volume.affine), box


def _load_class(entry: ClassEntry, grid: Grid, cropped: bool) -> tuple[np.ndarray, list[Structure]]:
    """The sum of a class's priors. Each row keeps only its own bounding box."""
    total, structures = np.zeros(grid.shape, np.float32), []
    for row in entry.rows:
        volume, box = _load_prior(row.file, grid, cropped)
        total[box] += (prior := volume.data)
        own = Volume(total, grid.affine).crop(box).crop(present := bounding_box(prior > 0))
        if len(entry.rows) > 1:  # else the class's own array serves
            own = Volume(prior[present].copy(), own.affine)
        structures.append(Structure(row.name, entry.name, own, row.code, row.colour))
    return total, structures


def _tissue_priors(table: Table, maps: dict[str, np.ndarray], grid: Grid) -> np.ndarray:
    """(tissue, x, y, z). Where they sum to over 1, they and their `maps` are scaled down."""
    names = [tissue.name for tissue in table.tissues]
    inside = [each for each in table.classes if each.tissue and each.within is None]
    priors = np.zeros((len(names), *grid.shape), np.float32)
    for each in inside:
        priors[names.index(str(each.tissue))] += maps[each.name]
    excess = np.maximum(priors.sum(axis=0), 1)
    for each in inside:
        maps[each.name] /= excess
    return np.divide(priors, excess, out=priors)


def _check_coverage(table: Table, priors: np.ndarray, maps: dict[str, np.ndarray]) -> None:
    folder = table.path.parent
    corners = priors[:, *(slice(None, None, size - 1) for size in priors.shape[1:])]
    if corners.sum(axis=0).min() > 0.5:
        raise InputError(
            f"{folder}: the atlas's classes fill its whole grid; give the tissue null to any "
            "that stands for the background or the rest of the head, or leave it out"
        )
    outside = [each for each in table.classes if each.tissue is None and each.within is None]
    if any(each.rows[0].group == "classes" for each in outside):
        covered = sum((maps[each.name] for each in outside), priors.sum(axis=0))
        if np.mean(covered < 0.5) > _MOST_UNCOVERED:
            raise InputError(
                f"{folder}: the classes with no tissue must fill all that is not brain; "
                "add one for the rest, or leave them all out"
            )


def _load_oriented(path: Path) -> Volume:
    if not open_image(path).placement.oriented:
        raise InputError(f"{path}: has no orientation, which an atlas needs; give it its affine")
    return load_volume(path)


def _box_in(grid: Grid, path: Path, volume: Volume, cropped: bool) -> Box:
    """The voxels of `grid` that a file holds: all of them, unless it may be `cropped`."""
    box = grid.box_of(volume.grid)
    part = grid.crop(box) if cropped and min(each.start for each in box) >= 0 else grid
    if volume.grid.shape != part.shape or not np.allclose(volume.affine, part.affine, atol=1e-3):
        whose = "atlas's 'grid' image" if cropped else "atlas's first template"
        raise InputError(f"{path}: is not on the grid of the {whose}; resample it")
    return box
