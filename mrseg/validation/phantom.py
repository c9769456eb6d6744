"""Simulated scans with a known truth, made from the bundled atlas.

The atlas is roughened, warped and posed at random, so that it is not the answer. Its tissues are
made crisp on a grid finer than the scan's and averaged into true fractions.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mrseg.core.atlas import TISSUES, Atlas
from mrseg.core.resample import resample, sample
from mrseg.core.threads import spans
from mrseg.core.transform import Transform
from mrseg.core.volume import Grid, Scan, Source, Volume
from mrseg.errors import OptionError
from mrseg.io.atlases import phantom_anatomy
from mrseg.io.nifti import save_volume
from mrseg.validation.plaques import plant
from mrseg.validation.truth import label_fractions, largest

# GM, WM and CSF, as fractions of the brightest of them.
SIGNALS = {
    "T1w": (0.72, 1.0, 0.28),
    "T2w": (0.48, 0.36, 1.0),
    "PDw": (0.93, 0.76, 1.0),
    "FLAIR": (1.0, 0.8, 0.12),
}
LESION_SIGNALS = {"T1w": 0.68, "T2w": 0.7, "PDw": 0.98, "FLAIR": 1.4}
BRIGHTEST = 1000.0

_FIELD_OF_VIEW_MM = np.array([180.0, 216.0, 180.0])
_HEAD_CENTRE = np.array([0.0, -18.0, 14.0])  # in the atlas's world
_WARP_MM = 2.0  # standard deviation along each axis
_COIL_DISTANCE_MM = 150.0


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A head in a scanner, before any scan is taken."""

    grid: Grid
    fractions: np.ndarray  # (tissue, x, y, z) float32, in the order of TISSUES
    to_atlas: Transform  # the true one
    lesions: np.ndarray | None = None  # float32: the part of a voxel that is lesion, within WM's


@dataclass(frozen=True, eq=False)
class Phantom:
    """Scans and their truth, all on one grid."""

    scans: tuple[Scan, ...]
    fractions: dict[str, np.ndarray]  # float32, by tissue
    labels: np.ndarray  # uint8: GM 1, WM 2, CSF 3
    fields: tuple[np.ndarray, ...]  # each scan's true bias field
    to_atlas: Transform
    lesions: np.ndarray | None = None  # as in `Anatomy`

    @property
    def grid(self) -> Grid:
        return self.scans[0].grid

    @property
    def mask(self) -> np.ndarray:
        return self.labels > 0

    @property
    def volumes_ml(self) -> dict[str, float]:
        voxel_ml = self.grid.voxel_ml
        return {name: float(f.sum(dtype=float)) * voxel_ml for name, f in self.fractions.items()}

    def save(self, folder: Path, stem: str = "sub-01") -> list[Path]:
        """Write each scan as `<stem>_<contrast>.nii.gz`, in integers as a scanner would."""
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{stem}_{scan.source.contrast}.nii.gz" for scan in self.scans]
        for scan, path in zip(self.scans, paths, strict=True):
            save_volume(Volume(scan.data.astype(np.int16), scan.affine), path)
        return paths


def simulate(
    voxel_mm: float | Sequence[float] = 2.0,
    *,
    contrasts: Sequence[str] = ("T1w",),
    noise: float = 3.0,
    rf: float = 20.0,
    head: bool = True,
    tilt: float = 8.0,
    subject: int = 0,
    seed: int = 0,
    lesions: float = 0.0,
) -> Phantom:
    """Scan one simulated subject. `subject` picks the anatomy; `seed` its place, field and noise.

    `noise` is Rician, in percent of the brightest tissue. The field spans 1 ± `rf`/200 over the
    brain. The head turns by up to `tilt` degrees about each axis; without `head` it is stripped.
    `lesions` is the millilitres of WM lesion to plant.
    """
    anatomy = build_anatomy(voxel_mm, tilt=tilt, subject=subject, seed=seed, lesions=lesions)
    return acquire(anatomy, contrasts=contrasts, noise=noise, rf=rf, head=head, seed=seed)


def build_anatomy(
    voxel_mm: float | Sequence[float] = 2.0,
    *,
    tilt: float = 8.0,
    subject: int = 0,
    seed: int = 0,
    lesions: float = 0.0,
) -> Anatomy:
    """The slow half of `simulate`, which many scans may share."""
    spacing = np.broadcast_to(np.asarray(voxel_mm, float), 3)
    if not np.all((spacing >= 0.4) & (spacing <= 10)):
        raise OptionError(f"cannot simulate voxels of {voxel_mm} mm: choose 0.4 to 10")
    if min(subject, seed) < 0:
        raise OptionError("a seed cannot be negative")
    posing, shaping = np.random.default_rng([0, seed]), np.random.default_rng([1, subject])
    shape = np.ceil(_FIELD_OF_VIEW_MM / spacing).astype(int)
    centre = posing.uniform(-20, 20, 3)
    grid = Grid(
        tuple(shape.tolist()), _affine(np.diag(spacing), centre - spacing * (shape - 1) / 2)
    )
    turn = Rotation.from_euler("xyz", posing.uniform(-tilt, tilt, 3), degrees=True).as_matrix()
    to_atlas = _random_warp(_affine(turn, centre + posing.uniform(-2, 2, 3)), shaping)
    atlas = phantom_anatomy()
    fractions = _fractions(_claims(atlas, shaping), grid, to_atlas)
    if not lesions:
        return Anatomy(grid, fractions, to_atlas)
    assert atlas.ventricles is not None
    ventricles = resample(Volume(atlas.ventricles, atlas.grid.affine), grid, to_atlas) > 0.3
    return Anatomy(
        grid, fractions, to_atlas, plant(fractions[1], ventricles, grid, lesions, shaping)
    )


def acquire(
    anatomy: Anatomy,
    *,
    contrasts: Sequence[str] = ("T1w",),
    noise: float = 3.0,
    rf: float = 20.0,
    head: bool = True,
    seed: int = 0,
) -> Phantom:
    """The quick half of `simulate`: signal, field and noise."""
    check_conditions(contrasts, noise, rf)
    grid, filled = anatomy.grid, anatomy.fractions.sum(0)
    brain = filled > 0.5
    scans, fields = [], []
    for index, contrast in enumerate(contrasts):
        random = np.random.default_rng([2, seed, index])
        field = _coil_field(grid, brain, rf, random)
        signal = np.einsum("t,t...", np.array(SIGNALS[contrast], np.float32), anatomy.fractions)
        if anatomy.lesions is not None:
            signal += (LESION_SIGNALS[contrast] - SIGNALS[contrast][1]) * anatomy.lesions
        signal += (1 - filled) * resample(_scalp(contrast), grid, anatomy.to_atlas, fill=None)
        data = np.rint(BRIGHTEST * _rician(signal * field, noise / 100, random))
        source = Source(f"phantom_{contrast}.nii.gz", grid.affine, contrast=contrast)
        scans.append(Scan(data if head else data * brain, grid.affine, source=source))
        fields.append(field)
    fractions = dict(zip(TISSUES, anatomy.fractions * brain, strict=True))
    labels = label_fractions(fractions)
    return Phantom(
        tuple(scans), fractions, labels, tuple(fields), anatomy.to_atlas, anatomy.lesions
    )


def check_conditions(contrasts: Sequence[str], noise: float, rf: float) -> None:
    if not contrasts or not set(contrasts) <= set(SIGNALS):
        raise OptionError(f"cannot simulate {contrasts}: choose among {', '.join(SIGNALS)}")
    if not (0 <= noise <= 100 and 0 <= rf < 200):
        raise OptionError("noise must be 0 to 100 percent, and RF from 0 to under 200")


def _affine(matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return np.vstack([np.column_stack([matrix, offset]), [0, 0, 0, 1]])


def _smooth_noise(shape: Sequence[int], sigma: float, random: np.random.Generator) -> np.ndarray:
    noise = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), sigma, mode="wrap")
    return noise / noise.std()


def _random_warp(head_to_world: np.ndarray, random: np.random.Generator) -> Transform:
    """The warp is fixed to the head, so that a subject keeps its shape in any position."""
    nodes, step_mm = 48, 6.0
    # The atlas is about a tenth longer along each axis than most heads.
    head_to_atlas = _affine(np.diag(random.uniform(1.06, 1.14, 3)), _HEAD_CENTRE)
    shifts = np.stack([_WARP_MM * _smooth_noise((nodes,) * 3, 2.5, random) for _ in range(3)])
    nodes_to_head = _affine(step_mm * np.eye(3), np.full(3, -step_mm * (nodes - 1) / 2))
    displacement = Volume(shifts, head_to_world @ nodes_to_head)
    return Transform(head_to_atlas @ np.linalg.inv(head_to_world), displacement)


def _claims(atlas: Atlas, random: np.random.Generator) -> Volume:
    """Each tissue's claim on each point, then that of everything else. The largest wins."""
    priors = np.stack([atlas.prior_of(tissue) for tissue in TISSUES])
    inside = priors.sum(0)
    claims = priors * np.exp([0.3 * _smooth_noise(inside.shape, 1.0, random) for _ in TISSUES])
    claims[2] *= 2  # an average of heads has no sulcus as deep as any one of them has
    claims *= inside / np.maximum(claims.max(0), 1e-6)
    return Volume(np.stack([*claims, 1 - inside], dtype=np.float32), atlas.grid.affine)


def _fractions(claims: Volume, grid: Grid, to_atlas: Transform) -> np.ndarray:
    """Label each voxel's centre, then split the voxels that have a neighbour of another label."""
    slabs = [(slice(*span), slice(None), slice(None)) for span in spans(grid.shape[0], 32)]
    centres = np.concatenate(
        [largest(resample(claims, grid.crop(slab), to_atlas, fill=None)) for slab in slabs]
    )
    mixed = ndimage.maximum_filter(centres, 3) != ndimage.minimum_filter(centres, 3)
    indices = np.array(np.nonzero(mixed), np.int32)
    # Halves would leave a twentieth of the voxels of a 2 mm scan tied between two tissues.
    parts = np.maximum(np.ceil(grid.spacing - 1e-6), np.where(grid.spacing < 1.5, 2, 3)).astype(int)
    codes = np.arange(len(TISSUES), dtype=np.uint8)
    counts = np.zeros((len(codes), indices.shape[1]), np.float32)
    for offset in product(*((np.arange(count) + 0.5) / count - 0.5 for count in parts)):
        shifted = Grid(grid.shape, grid.affine @ _affine(np.eye(3), np.array(offset)))
        found = sample(claims, shifted, indices, to_atlas)
        counts += (largest(found) == codes[:, None]) & found.any(0)
    fractions = np.stack([centres == code for code in codes], dtype=np.float32)
    fractions[:, mixed] = counts / parts.prod()
    return fractions


def _scalp(contrast: str) -> Volume:
    """What lies outside the brain: the template, with the haze of averaging taken off."""
    atlas = phantom_anatomy()
    white = atlas.prior_of("WM") > 0.9
    images = (atlas.templates[name].data for name in ("T1w", "T2w"))
    t1, t2 = (image / np.median(image[white]) for image in images)
    template = {"T1w": t1, "T2w": t2, "PDw": (t1 + t2) / 2, "FLAIR": t1}[contrast]
    scalp = 1.6 * SIGNALS[contrast][1] * np.clip(template - 0.15, 0, 1.2) ** 1.3
    scalp[ndimage.binary_dilation(atlas.intracranial.data > 0.5, iterations=2)] = 0.08  # bone
    inner = (slice(1, -1),) * 3  # the template fades in its outermost voxels
    return Volume(scalp.astype(np.float32), atlas.grid.affine).crop(inner)


def _coil_field(
    grid: Grid, brain: np.ndarray, rf: float, random: np.random.Generator
) -> np.ndarray:
    """The root sum of squares of five receive loops around the head, which is no polynomial."""
    axes = np.ix_(
        *((np.arange(n) - n / 2) * mm for n, mm in zip(grid.shape, grid.spacing, strict=True))
    )
    power = np.zeros(grid.shape, np.float32)
    for direction in random.standard_normal((5, 3)):
        coil = _COIL_DISTANCE_MM * direction / np.linalg.norm(direction)
        x, y, z = (
            (((axis - at) / _COIL_DISTANCE_MM) ** 2).astype(np.float32)
            for axis, at in zip(axes, coil, strict=True)
        )
        falloff = 1 / (1 + x + y + z)
        power += random.uniform(0.3, 1) * falloff * falloff * falloff
    field = np.sqrt(power)
    low, high = field[brain].min(), field[brain].max()
    return np.maximum(1 + rf / 100 * ((field - low) / (high - low) - 0.5), 0.01 * (1 - rf / 200))


def _rician(signal: np.ndarray, sigma: float, random: np.random.Generator) -> np.ndarray:
    real = signal + sigma * random.standard_normal(signal.shape, np.float32)
    return np.hypot(real, sigma * random.standard_normal(signal.shape, np.float32))
