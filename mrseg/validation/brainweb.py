"""BrainWeb's files as its site delivers them: finding them, pairing them and reading them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from isal import igzip

from mrseg.core.volume import Scan, Source, Volume
from mrseg.errors import InputError
from mrseg.io.nifti import load_volume
from mrseg.io.nifti.formats import reading
from mrseg.validation import truth
from mrseg.validation.trials import Trial
from mrseg.validation.truth import Tissues

SITE = "https://brainweb.bic.mni.mcgill.ca"
_ENDING = re.compile(r"\.(mnc|rawb|raws|nii)(\.gz)?$", re.IGNORECASE)
_DERIVED = re.compile("seg|mask|pve|desc-")  # some tool's result, named after its scan
_SCAN = re.compile(
    r"(?P<contrast>t1|t2|pd)_(?:(?:icbm|ai)_(?P<model>normal|msles\d)_)?"
    r"(?P<mm>[1-9])mm_pn(?P<noise>\d+)_rf(?P<rf>\d+)"
)
_SUBJECT_SCAN = re.compile(r"(?P<model>subject\d\d)_(?P<contrast>t1)w_p(?P<noise>\d+)")
_TRUTH = re.compile(
    r"(?:phantom_1\.0mm_(?=normal|msles))?(?P<model>normal|msles\d|subject\d\d)_"
    r"(?P<part>crisp|csf|gry|gm|wht|wm|gli|vessels)(?![a-z])(?!_lesion)"
)
_PARTS = {"gry": "GM", "gm": "GM", "wht": "WM", "wm": "WM", "csf": "CSF"}
_MINOR_PARTS = {"gli": "GM", "vessels": "CSF"}
_FULL_SCALES = (1, 255, 4095)


@dataclass(frozen=True)
class Layout:
    """What a headerless file holds. x varies fastest."""

    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    origin: tuple[float, float, float]

    @property
    def affine(self) -> np.ndarray:
        affine = np.diag([*self.spacing, 1.0])
        affine[:3, 3] = self.origin
        return affine


_SUBJECT_MODEL = Layout((362, 434, 362), (0.5, 0.5, 0.5), (-90.25, -126.25, -72.25))
_SUBJECT_T1 = Layout((256, 256, 181), (1, 1, 1), (-127.75, -145.75, -72.25))


def _phantom_layouts(slice_mm: int) -> list[Layout]:
    """Slice k is centred on 1 mm slice k * `slice_mm`, and the last may or may not fit."""
    counts = {181 // slice_mm, math.ceil(181 / slice_mm)}
    return [Layout((181, 217, n), (1, 1, slice_mm), (-90, -126, -72)) for n in sorted(counts)]


LAYOUTS = [
    _SUBJECT_MODEL,
    _SUBJECT_T1,
    *(one for mm in range(1, 10) for one in _phantom_layouts(mm)),
]


@dataclass(frozen=True)
class Model:
    """The truth files of one anatomy."""

    name: str
    parts: tuple[tuple[str, Path], ...]

    @property
    def order(self) -> truth.Order:
        return truth.ORDERS["brainweb20" if self.is_subject else "brainweb"]

    @property
    def is_subject(self) -> bool:
        return self.name.startswith("subject")

    @property
    def layouts(self) -> list[Layout]:
        return [_SUBJECT_MODEL] if self.is_subject else _phantom_layouts(1)

    @property
    def is_fuzzy(self) -> bool:
        """A lesion's fraction is in no tissue's map, so models with lesions are scored crisp."""
        tissues = {_PARTS[part] for part, _ in self.parts if part in _PARTS}
        return len(tissues) == 3 and not self.name.startswith("msles")

    def check(self, scan: Path) -> None:
        if self.is_fuzzy or "crisp" in dict(self.parts):
            return
        wanted = f"{self.name}_crisp_v" if self.is_subject else f"phantom_1.0mm_{self.name}_crisp"
        raise InputError(
            f"{scan}: its truth is missing; download the discrete anatomical model, {wanted}, "
            f"from {SITE} into the same folder"
        )


def find_trials(folder: Path) -> list[Trial]:
    """Every simulated scan under `folder`, paired with its truth by name. Nothing is read yet."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder; give the one with your BrainWeb downloads")
    paths = sorted(path for path in folder.rglob("*") if _ENDING.search(path.name))
    paths = [path for path in paths if not _DERIVED.search(path.name)]
    truths = [(found, path) for path in paths if (found := _TRUTH.match(path.name.lower()))]
    scans = list(_scans(paths))
    if not scans:
        raise InputError(
            f"{folder}: holds no BrainWeb scan; download one from {SITE} and keep its name, such "
            "as t1_icbm_normal_1mm_pn3_rf20.mnc.gz, with phantom_1.0mm_normal_crisp.mnc.gz"
        )
    stems = [_ENDING.sub("", path.name) for path, _ in scans]
    trials = []
    for (path, named), stem in zip(scans, stems, strict=True):
        name = named["model"] or "normal"
        parts = {found["part"]: file for found, file in truths if found["model"] == name}
        model = Model(name, tuple(parts.items()))
        model.check(path)
        slice_mm, contrast = int(named.get("mm", 1)), f"{named['contrast'].upper()}w"
        layouts = [_SUBJECT_T1] if model.is_subject else _phantom_layouts(slice_mm)
        trials.append(
            Trial(
                name=stem if stems.count(stem) == 1 else path.relative_to(folder).as_posix(),
                anatomy=name,
                contrast=contrast,
                noise=float(named["noise"]),
                rf=float(named.get("rf", math.nan)),
                slice_mm=slice_mm,
                load=partial(_load_pair, path, contrast, layouts, model),
            )
        )
    return trials


def _scans(paths: list[Path]) -> Iterator[tuple[Path, dict[str, str]]]:
    for path in paths:
        if found := _SCAN.match(path.name.lower()) or _SUBJECT_SCAN.match(path.name.lower()):
            yield path, found.groupdict()


def crisp_model(path: Path) -> Model | None:
    """The model whose labels this file holds, if it has BrainWeb's name for them."""
    found = _TRUTH.match(path.name.lower())
    return Model(found["model"], (("crisp", path),)) if found and found["part"] == "crisp" else None


def read_codes(model: Model) -> Volume:
    """The discrete model. Files of 12 bits stretch its codes, the least of which is 1."""
    volume = _read(dict(model.parts)["crisp"], model.layouts)
    step = volume.data.min(where=volume.data > 0.5, initial=np.inf)
    return Volume(np.rint(volume.data / step), volume.affine) if 2 < step < np.inf else volume


def _load_pair(
    path: Path, contrast: str, layouts: list[Layout], model: Model
) -> tuple[tuple[Scan], Tissues]:
    volume, whole = _read(path, layouts), _read_truth(model)
    seen = truth.on_grid(whole, volume.grid)
    if seen.ml < 0.95 * whole.ml:
        raise InputError(f"{path}: does not lie over its truth; {_again(path)}")
    source = Source(path.name, volume.affine, path, contrast=contrast)
    return (Scan(volume.data.clip(0), volume.affine, source=source),), seen


def _read_truth(model: Model) -> Tissues:
    return _read_unchanged_truth(model, tuple(path.stat().st_mtime_ns for _, path in model.parts))


@lru_cache(maxsize=1)  # most scans share one
def _read_unchanged_truth(model: Model, stamps: tuple[int, ...]) -> Tissues:
    grid = labels = None
    if crisp := dict(model.parts).get("crisp"):
        known = truth.from_codes(read_codes(model), model.order, str(crisp))
        grid, labels = known.grid, known.labels
        if not model.is_fuzzy:
            return known
    fractions: dict[str, np.ndarray] = {}
    for part, path in model.parts:
        if tissue := (_PARTS | _MINOR_PARTS).get(part):
            volume = _read(path, model.layouts)
            grid = grid or volume.grid
            if volume.grid.shape != grid.shape:
                raise InputError(f"{path}: is not the size of the other truth; {_again(path)}")
            fraction = volume.data - volume.data.min()
            peak = fraction.max()
            fraction /= next((full for full in _FULL_SCALES if peak <= 1.01 * full), peak)
            fractions[tissue] = fractions.get(tissue, 0) + fraction
    assert grid is not None
    return Tissues(grid, truth.label_fractions(fractions) if labels is None else labels, fractions)


def _read(path: Path, layouts: list[Layout]) -> Volume:
    if ".raw" in "".join(path.suffixes[-2:]).lower():
        return _read_raw(path, layouts)
    try:
        return relocated(load_volume(path), layouts)
    except InputError as error:
        raise InputError(f"{error}, or {_again(path)}") from error


def relocated(volume: Volume, layouts: list[Layout]) -> Volume:
    """Put back the origin, which conversions from the raw formats often lose."""
    for layout in layouts:
        if volume.grid.shape == layout.shape and abs(volume.affine - layout.affine).max() > 5:
            return Volume(volume.data, layout.affine)
    return volume


def _read_raw(path: Path, layouts: list[Layout]) -> Volume:
    width = 1 if ".rawb" in path.name.lower() else 2
    by_size = {width * math.prod(layout.shape): layout for layout in layouts}
    try:
        opener = igzip.open if path.suffix.lower() == ".gz" else open
        with reading(str(path)), opener(path, "rb") as stream:
            content = stream.read(max(by_size) + 1)
    except InputError as error:
        raise InputError(f"{error}, or {_again(path)}") from error
    if not (layout := by_size.get(len(content))):
        size = " x ".join(map(str, layouts[0].shape))
        raise InputError(f"{path}: does not hold {size} voxels of {8 * width} bits; {_again(path)}")
    # Both byte orders are about, and the wrong one makes the low byte the high one.
    readings = [np.frombuffer(content, f"{order}u{width}") for order in "<>"]
    values = min(readings, key=np.max)
    if not 0 < values.max() <= _FULL_SCALES[-1]:
        raise InputError(f"{path}: is blank, or holds values of over 12 bits; {_again(path)}")
    return Volume(values.reshape(layout.shape, order="F").astype(np.float32), layout.affine)


def _again(path: Path) -> str:
    return f"download {_ENDING.sub('', path.name)} from {SITE}, as MINC"
